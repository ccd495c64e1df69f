def test_the_page_needs_no_token_and_may_run_only_our_scripts(http):
    reply = http.get("/", headers={"authorization": ""})
    policy = reply.headers["content-security-policy"]
    assert reply.headers["content-type"].startswith("text/html")
    assert "default-src 'none'; script-src 'self';" in policy
    assert "unsafe" not in policy


def test_the_chart_library_travels_compressed_and_once(http):
    reply = http.get("/assets/plotly.min.js")
    assert "plotly.js v" in reply.text[:100]
    assert reply.num_bytes_downloaded < len(reply.content) / 2
    again = http.get("/assets/plotly.min.js", headers={"if-none-match": reply.headers["etag"]})
    assert (again.status_code, again.content) == (304, b"")


def test_a_client_that_takes_no_gzip_gets_none(http):
    reply = http.get("/assets/main.js", headers={"accept-encoding": "identity"})
    assert "content-encoding" not in reply.headers
    assert reply.text == http.get("/assets/main.js").text


def test_only_the_dashboards_own_files_are_served(http):
    for name in ("missing.js", "routes.py", "..%2Froutes.py", "widgetbundle.js"):
        assert http.get(f"/assets/{name}").status_code == 404
