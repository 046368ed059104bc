"""STOW-RS towards a web server that is not the archive, as behind a proxy with a login."""

import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pgssd.app.service.sending.archive import Undelivered, choose_archive
from pgssd.app.service.tls import Tls
from support.rig import certificate


def test_a_token_goes_only_to_a_trusted_server_and_its_login_page_is_no_delivery(new_study, monkeypatch, tmp_path):
    (key, cert), (_, other), tokens = certificate(tmp_path, "proxy"), certificate(tmp_path, "other"), []

    class LoginPage(BaseHTTPRequestHandler):
        def do_POST(self):
            tokens.append(self.headers["Authorization"])
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b"<h1>Please log in</h1>")

    for name, value in {"PGSSD_STOW_TOKEN": "secret", "no_proxy": "*", "REQUESTS_CA_BUNDLE": str(other)}.items():
        monkeypatch.setenv(name, value)
    context, paths = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), new_study("P").paths
    context.load_cert_chain(cert, key)
    with HTTPServer(("127.0.0.1", 0), LoginPage) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"https://127.0.0.1:{server.server_port}/dicom-web"
        try:
            for trusted, problem in ((None, "TLS with the archive failed"), (cert, "did not confirm 30 instance")):
                with pytest.raises(Undelivered, match=problem):
                    next(choose_archive(url, Tls(send_ca=trusted)).send(paths))
        finally:
            server.shutdown()
    assert tokens == ["Bearer secret"]
