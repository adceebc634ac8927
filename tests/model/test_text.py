import pytest

from streamnb.model.spec import Spec
from streamnb.model.text import documents
from streamnb.model.text.tokenizer import Tokenizer
from tests.support.pipelines import Driven, labeled


def tokens(text, **options):
    feature = Spec.read({"features": {"text": {"type": "text", **options}}}).features["text"]
    return documents.tokens(Tokenizer(feature.tokenizer_options).encode([text], 1000).text)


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
    ],
)
def test_the_default_tokeniser(text, expected):
    assert tokens(text) == expected
    assert tokens(text, stop_words=["unused"]) == expected, "the fast path and the general one agree"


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
