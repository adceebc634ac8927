"""Made-up mail: ordinary, and built to be slow."""

from email.message import EmailMessage

HAM = "Lunch on Friday? The minutes of the meeting are attached, with the budget"
SPAM = "Claim your free prize now, winner! Cheap pills at http://pills.example/buy"


def message(subject="Hello", body=HAM, minute=0, sender="Ann <ann@office.example>", **headers):
    mail = EmailMessage()
    mail["Received"] = f"from relay.example by mx.example; Mon, 5 Jan 2026 {minute // 60:02}:{minute % 60:02}:00 +0000"
    mail["From"] = sender
    mail["Subject"] = subject
    for name, value in headers.items():
        mail[name.replace("_", "-")] = value
    mail.set_content(body)
    return mail.as_bytes()


def ham(minute, **headers):
    return message(f"Minutes {minute}", HAM, minute, **headers)


def spam(minute, **headers):
    return message(f"Prize {minute}", SPAM, minute, "win@lottery.example", **headers)


def multipart(kind, *parts, boundary=b"b"):
    """Each part is its headers, an empty line and its content."""
    head = b"Content-Type: multipart/%b; boundary=%b\n\n" % (kind.encode(), boundary)
    return head + b"".join(b"--%b\n%b\n" % (boundary, part) for part in parts) + b"--%b--\n" % boundary


def nested(depth, innermost=b"\nhello"):
    heads = [b"Content-Type: multipart/mixed; boundary=b%d.\n\n--b%d.\n" % (level, level) for level in range(depth)]
    return b"".join(heads) + innermost


def hostile(size):
    """Return messages of up to about `size` bytes by name, each with the reason for which it is refused, if it is."""

    def filled(start, unit, end=b""):
        return start + unit * (size // len(unit)) + end

    def in_headers(start, unit):
        """As many parts as the limit on headers allows, each with one that is as long as is read."""
        return multipart("mixed", *[start + unit * (3900 // len(unit)) + b"\n\nx"] * min(size // 4000, 120))

    def at_the_top(start, unit):
        return (start + unit * (3900 // len(unit)) + b"\n") * min(size // 4000, 120) + b"\nx"

    html = b"Content-Type: text/html\n\n"
    return {
        "many parts": (multipart("mixed", *[b"\nx"] * (size // 8)), "too_large"),
        "many reports": (
            filled(b"Content-Type: message/delivery-status\n\n", b"Action: failed, and for good\n\n"),
            "too_large",
        ),
        "deep parts": (nested(size // 70), "too_deep"),
        "deep messages": (filled(b"", b"Content-Type: message/rfc822; charset=us-ascii\n\n"), "too_deep"),
        "many headers": (filled(b"", b"X-Some-Header: some value\n"), "too_large"),
        "a long header": (filled(b"Subject: ", b"=?a?q?"), "too_large"),
        "a folded header": (filled(b"Subject: x\n", b" folded, and folded again\n"), "too_large"),
        "many lines": (filled(b"Subject: x\n", b"\n", b"x"), "too_large"),
        "many flags": (filled(b"", b"Status:\n", b"\nx"), "too_large"),
        "many quoted Froms": (filled(b"To: x\n", b"\n>From "), "too_large"),
        "deep lines": (nested(20, b"\n" + b"--b\n" * min(size // 4, 249_000)), None),
        "one line": (filled(b"", b"a", b"\n"), None),
        "stray lines": (filled(b"To: x\n", b"a line that is no header\nA: b\n"), "too_large"),
        "quoted Froms": (filled(b"To: x\n\n", b">"), None),
        "semicolons": (in_headers(b'Content-Type: multipart/mixed; a="', b";"), None),
        "a slow codec": (filled(b"Content-Type: text/plain; charset=punycode\n\n", b"z"), None),
        "a slow codec for a parameter": (in_headers(b"Content-Type: multipart/x; boundary*=punycode''", b"z"), None),
        "open encoded words": (at_the_top(b"Subject: ", b"=?a?q?"), None),
        "many encoded words": (at_the_top(b"Subject: ", b"=?a?q?x?= =?b?b?eA?="), None),
        "comments in the sender": (at_the_top(b"From: ", b"("), None),
        "groups in the sender": (at_the_top(b"From: ", b":"), None),
        "bad base64": (filled(b"Content-Transfer-Encoding: base64\n\n", b"=A*"), None),
        "bad uuencode": (
            b"Content-Transfer-Encoding: uuencode\n\nbegin 644 x\n" + b"M~~~\n" * min(size // 5, 249_000),
            None,
        ),
        "many tags": (filled(html, b"<b>"), None),
        "many styles": (filled(html + b"<style>", b"a,"), None),
        "many attributes": (filled(html + b"<a ", b"a "), None),
        "many links": (filled(b"To: x\n\n", b"http://www."), None),
        "inline data": (filled(html, b";base64," + b"A" * 199), None),
    }
