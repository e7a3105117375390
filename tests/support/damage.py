from hypothesis import strategies as st


@st.composite
def damaged(draw, content):
    """The content cut short, with a stretch lost, or with junk put in."""
    start = draw(st.integers(0, len(content)))
    end = draw(st.just(len(content)) | st.integers(start, min(len(content), start + 300)))
    junk = draw(st.sampled_from([b"", b"\0\0\0", b"\xff\xfe", b"\n", b"{", b'"', b"null", b"\t"]))
    return content[:start] + junk + content[end:]
