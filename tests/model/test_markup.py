"""HTML is read as a reader sees it."""

import html
import re
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamnb.schema.markup import visible_text

HIDING_STYLES = [
    "display:none",
    "DISPLAY : None !important; display: block",
    "color:red;/* x */display:/**/none",
    "display&#58;none",
    "visibility:hidden",
    "visibility: collapse",
    "opacity:0",
    "opacity: .01",
    "opacity:0%",
    "font-size:0",
    "font-size:1px",
    "font-size:0.01em",
    "font: 0/0 a",
    "font: 700 1px Arial",
    "height:0;overflow:hidden",
    "max-height:0px;overflow-y:hidden",
    "width:1px;overflow:hidden",
    "position:absolute;left:-9999px",
    "text-indent:-999em",
    "transform:scale(0)",
    "position:absolute;clip:rect(0, 0, 0, 0)",
    "color:transparent",
    "color:rgba(0,0,0,0)",
    "color:#FEFEFE",
    "color:navy;background:navy",
    "color:rgb(0, 0, 0);background-color:#000",
]
HIDDEN = [
    *(f'<div style="{style}">pad <b>pad</b></div>' for style in HIDING_STYLES),
    "<div hidden>pad</div>",
    "<DIV HIDDEN='false'>pad</DIV>",
    "<div/style=display:none>pad</div>",
    '<div title="a > b" style="display:none">pad</div>',
    '<img alt="> pad <">',
    "<x-y hidden>pad</x-y>",
    "<div hidden><div>pad</div>pad</div>",
    '<div hidden><p style="display:block;visibility:visible">pad</p></div>',
    "<span><div hidden></span>pad</div>",
    "<div hidden/>pad</div>",
    "<p><font style=display:none>pad</p>pad</font>",
    "<b><div hidden></b>pad</div>",
    "<div hidden></p></b>pad<script>'</div>'</script><!-- </div> -->pad</div>",
    '<div hidden><a href="http://pad.example">pad</a></div>',
    '<div style="font-size:0"><i style="font-size:2em">pad</i></div>',
    '<font color="White">pad</font>',
    "<table bgcolor=#123456><tr><td><font color=123456>pad</font></table>",
    "<head><title>pad</title><meta content=pad></head>",
    "<template><p>pad</p></template>",
    "<noscript>pad</noscript><iframe>pad</iframe><video>pad</video><dialog>pad</dialog>",
    "<!-- pad > pad --!><![CDATA[pad]]><?pad?><pad pad>",
    "<style><!-- .a, #b { display: none } --></style><p class='c a'>pad</p><p id=b>pad</p>",
    "<p class=a>pad</p><style>@import 'x'; p.a { font-size: 0 } .a { font-size: 9pt }</style>",
]
SHOWN = [
    '<div style="display:none;display:block">seen</div>',
    '<div hidden style="display:block">seen</div>',
    '<div style="visibility:hidden">pad<p style="visibility:visible">seen</p></div>',
    '<div style="font-size:0"><p style="font-size:14px">seen</p></div>',
    '<div style="height:0;left:-9999px;opacity:0.5;font-size:0.9em;line-height:0">seen</div>',
    '<div style="font:400 12px/0 Arial;width:100%;overflow:hidden">seen</div>',
    '<div title="hidden" data-style="display:none" aria-hidden="true" class="hidden">seen</div>',
    '<div style="" style="display:none">seen</div>',
    '<div style="background:#036"><p style="color:#fff">seen</p></div>',
    '<div style="background-image:url(sky.png);color:white">seen</div>',
    "<img hidden><br style='display:none'><input type=hidden>seen",
    "<div><span hidden>pad</div>seen",
    "<p hidden>pad<p>seen</p>",
    "<ul><li hidden>pad<ul><li>pad</ul><li>seen</ul>",
    "<table><tr hidden><td>pad<tr><td hidden>pad<td>seen</table>",
    "<td hidden>seen",
    "<b hidden><div>pad</b>seen</div>",
    "<table hidden>seen<tr><td>pad</table>",
    "<table><tr><td><b hidden>pad<td>seen</table>",
    "<h1 hidden>pad</h2>seen",
    "<head><title>pad</title><body>seen",
    "<svg><path style='display:none'/><text>seen</text></svg>",
    "<!-->seen<!-- -->",
    "<o:p>seen</o:p>",
    "<style>@media print { p { display: none } } i p { display: none }</style><p>seen</p>",
    "<style>.a { display: none } .b { display: block }</style><p class='b a'>seen</p>",
    "se<i hidden>pad</i><x></x><code></code><div hidden>pad</div><i style='font-size:0'>pad</i>en",
]


def words(markup):
    return " ".join(re.findall(r"\w+", visible_text(markup)))


@pytest.mark.parametrize("markup", HIDDEN)
def test_hidden_text_is_left_out(markup):
    assert words(f"before {markup} after") == "before after"


@pytest.mark.parametrize("markup", SHOWN)
def test_text_that_only_seems_hidden_counts(markup):
    assert words(f"before {markup} after") == "before seen after"


@pytest.mark.parametrize(
    "markup", ["<div hidden>pad", "<!-- pad", "<style>pad", '<a title="pad> pad', "<div pad", "<i hidden></body>pad"]
)
def test_what_is_never_closed_hides_the_rest(markup):
    assert words(f"before {markup}") == "before"


@pytest.mark.parametrize(
    "text",
    [
        "see <https://casino.example/hidden/winner?a=1> now",
        "see<HTTP://casino.example>now",
        "Ann <ann@casino.example> wrote",
        "<mailto:ann@casino.example>, <tel:+15550100>, <www.casino.example> or <bit.example/win>",
        "<URL:ftp://casino.example/> <https://casino.example|click>",
        "I <3 you, 1<2 and 3>2 </3 <$50> <- <<< win >>> <приз>",
        "if a<b then win",
    ],
)
def test_angle_brackets_that_are_no_tags_keep_their_words(text):
    assert words(text) == " ".join(re.findall(r"\w+", text))


def test_an_address_in_angle_brackets_carries_no_padding():
    assert words("<x.example pad pad> <y.example hidden>pad</y.example> after") == "x example y example after"


@given(st.text("<>&#;ab1 \n\0\"'"))
def test_escaped_text_comes_back_as_it_was(text):
    assert visible_text(html.escape(text)) == text


@settings(max_examples=200)
@given(st.lists(st.sampled_from(re.findall(r"<[^<>]*>|.", "".join(HIDDEN + SHOWN)) + list("<>{}\"'="))))
def test_any_markup_can_be_read(pieces):
    assert visible_text("first " + "".join(pieces)).startswith("first ")


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("<b>", "</i>"),
        ("<b><div>", "</b>"),
        ("<p><b>", "</p>"),
        ("<div>", "<li>"),
        ("<span><div>", "</span>"),
        ("<style>.a{top:0}</style>", "<p class=a>"),
    ],
)
def test_the_steps_taken_grow_in_line_with_the_length(opening, closing):
    def steps(count):
        taken = 0

        def trace(*_):
            nonlocal taken
            taken += 1
            return trace

        earlier = sys.gettrace()
        sys.settrace(trace)
        try:
            visible_text(opening * count + closing * count)
        finally:
            sys.settrace(earlier)
        return taken

    steps(100)  # fills the caches
    assert steps(400) < 4.1 * steps(100)
