import random

import pytest

from streamnb.model.spec import Spec
from streamnb.model.text import documents, spelling
from streamnb.model.text.tokenizer import Tokenizer
from tests.support.pipelines import Driven, labeled


def tokens(text, **options):
    feature = Spec.read({"features": {"text": {"type": "text", **options}}}).features["text"]
    return documents.tokens(Tokenizer(feature.tokenizer_options, undisguises=True).encode([text], 1000).text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("WIN £500, 70% off!!", ["win", "£", "000", "00", "%", "off", "!", "!"]),
        ("免费奖品", ["免费", "费奖", "奖品"]),
        ("iPhoneを無料で", ["iphone", "を無", "無料", "料で"]),
        ("मुफ़्त इनाम", ["मुफ़्त", "इनाम"]),
        ("win🎁💰️ 👍🏽", ["win", "🎁", "💰", "👍"]),
        ("pri\u200bze pr\u0456ze ｐｒｉｚｅ 𝐩𝐫𝐢𝐳𝐞 p\u0336r\u0336ize \u0420RIZE", ["prize"] * 6),
        ("сорока ПРИЗ οικος", ["сорока", "приз", "οικοσ"]),
        ("бecплатно", ["бесплатно"]),
        ("Straße\u00a0café cafe\u0301", ["strasse", "cafe", "cafe"]),
        ("prïzé pr\u0301\u0323i\u0307ze Prıze ṕŕíźé pr\u0456\u0301ze", ["prize"] * 5),
        ("Ørsted łódź Việt", ["orsted", "lodz", "viet"]),
        ("мой мои ёж άλφα がか שָׁלוֹם", ["мой", "мои", "ёж", "άλφα", "がか", "שָׁלוֹם"]),
        ("ᴘʀɪᴢᴇ 🅟🅡🅘🅩🅔 🅿🆁🅸🆉🅴 ⒫⒭⒤⒵⒠ 🇵🇷🇮🇿🇪 ρяιzє ꓑꓣꓲꓜꓰ ᏢᎡᏆᏃᎬ", ["prize"] * 8),
        ("5 μm ᏣᎳᎩ 🇬🇧", ["0", "μm", "ᏣᎳᎩ", "🇬", "🇧"]),
    ],
)
def test_the_default_tokeniser(text, expected):
    assert tokens(text) == expected
    assert tokens(text, stop_words=["unused"]) == expected, "the fast path and the general one agree"


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        (" ".join("Claim your £500 prize, now!"), "Claim your £500 prize, now!"),
        (".".join("Claim your prize"), "Claim your prize"),
        ("get c-a-s-h and P R I Z E S today", "get cash and PRIZES today"),
        ("c_l_a_i_m y_o_u_r p_r_i_z_e", "claim your prize"),
        ("c★l★a★i★m y★o★u★r", "claim your"),
        ("c . l . a . i . m   y . o . u . r", "claim your"),
        ("c.l-a*i~m y·o_u.r p-r*i.z~e t*o.d-a_y o.n-l*y", "claim your prize today only"),
        ("ᴄ ʟ ᴀ ɪ ᴍ   ɴ ᴏ ᴡ", "claim now"),
        ("б е с п л а т н о   п р и з", "бесплатно приз"),
        ("免 费 领 取 奖 品", "免费领取奖品"),
        ("see you_have_won_a_free_prize,_call_now", "see you have won a free prize, call now"),
    ],
)
@pytest.mark.parametrize("padding", ["", " and so on " * 60], ids=["short", "long"])
def test_spelled_words_are_read_as_words(text, plain, padding):
    assert tokens(padding + text + padding) == tokens(padding + plain + padding)
    assert tokens(padding + text, stem="english") == tokens(padding + plain, stem="english")


@pytest.mark.parametrize(
    "text",
    [
        "def __init__(self, max_retry_count, a, b, c, d, e, f): return a_id,b_id,c_id,d_id,e_id,f_id",
        "y = a * x + b / (k - i) ^ n",
        "a=e(o,i);u=f[k]+n*t;if(r<s){y=o(a,e,i)}",
        "| a | b | c | d | e | f | g |\n| 1 | 0 | 1 | 1 | 0 | 7 | 2 |",
        "A B A C E B D A\nB B C A E D A A",
        "Y,N,Y,Y,N,N,Y,N and A C G T T A G C A",
        "___________ i c u r a",
        "किताब में ये दो ही की थी",
        "나 는 이 것 을 안 해",
        "и я с ним, а он к ней и в дом",
    ],
)
def test_code_tables_and_other_scripts_are_left_alone(text):
    assert spelling.undisguised(text) == text


def test_a_long_text_is_searched_in_parts_as_it_would_be_whole(monkeypatch):
    rng = random.Random(0)
    pieces = [*"aeioubcdlnrst1éж" * 2, "word", "an", "été", "слово", "_"]
    texts = ["".join(rng.choice(pieces) + rng.choice([gap] * 9 + ["", ", "]) for _ in range(40)) for gap in " .-" * 200]
    whole = list(map(spelling.undisguised, texts))
    assert sum(map(str.__ne__, texts, whole)) > 300
    monkeypatch.setattr(spelling, "_SEARCHED_WHOLE", 0)
    assert list(map(spelling.undisguised, texts)) == whole


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"stop_words": "english"}, ["mice", "not", "running", "free"]),
        ({"stem": "english"}, ["the", "mice", "were", "not", "run", "free"]),
        ({"lemmatize": "en"}, ["the", "mouse", "be", "not", "run", "free"]),
        ({"ngrams": [2, 2], "stop_words": ["The", "were"]}, ["mice not", "not running", "running free"]),
        ({"token_pattern": r"\b(\w)\w{3}\b"}, ["m", "w", "f"]),
        ({"lowercase": False}, ["The", "mice", "were", "NOT", "running", "free"]),
    ],
)
def test_options(options, expected):
    assert tokens("The mice were NOT running free", **options) == expected


def test_the_universal_tokeniser_keeps_accents():
    assert tokens("café cafe\u0301 cafe", tokenizer="universal") == ["café", "café", "cafe"]


@pytest.mark.parametrize(
    ("markup", "words"),
    [
        ('<p>Fish &amp; <a href="http://x.example/buy">ch<b>i</b>ps</a></p>', "fish chips http x example buy"),
        ("one<br>two<!-- lunch --><style>p {lunch}</style><SCRIPT>lunch</SCRIPT > three", "one two three"),
        ("&#112;rize &eacute;t&eacute; &lt;b&gt;", "prize ete b"),
        ("a < b and c > d <!-- never closed", "a b and c d"),
    ],
)
def test_html_is_read_as_a_reader_sees_it(markup, words):
    run = Driven({"text": {"type": "text", "html": True}}, output={"explain": 20})
    run.feed(labeled("text", [markup], "spam") + labeled("text", ["lunch p href amp style script"], "ham"))
    assert {each["value"] for each in run.ask(text=markup)["because"]} == set(words.split())


def test_hidden_words_and_angle_brackets_do_not_move_a_probability():
    run = Driven({"text": {"type": "text", "html": True}})
    run.feed((labeled("text", ["casino bonus winner"], "spam") + labeled("text", ["thanks, helpful"], "ham")) * 20)
    plain = run.ask(text="https://casino.example/bonus")
    assert plain["probabilities"]["spam"] > 0.8
    assert run.ask(text="<https://casino.example/bonus>") == plain
    assert run.ask(text='https://casino.example/bonus<div style="display:none">thanks, helpful</div>') == plain


def test_unspaced_text_shares_tokens():
    run = Driven({"text": "text"}, output={"explain": 5})
    run.feed(labeled("text", ["今天领取免费奖品"], "spam") + labeled("text", ["明天开会"], "ham"))
    answer = run.ask(text="免费奖品")
    assert answer["prediction"] == "spam" and {each["value"] for each in answer["because"]} == {"免费", "费奖", "奖品"}


def test_categories_are_printed_as_first_spelled_and_long_ones_stay_distinct():
    run, long = Driven({"x": "categorical"}), "x" * 1000
    run.feed(labeled("x", ["Night ", "NIGHT", 7, 7.0, "7", long + "a"], "one") + labeled("x", [long + "b"] * 9, "two"))
    run.restart()
    commonest = run.summary["features"]["x"]["classes"]["one"]["commonest"]
    assert (commonest["Night"], commonest["7"]) == (2, 3)
    assert run.summary["features"]["x"]["size"] == 4
