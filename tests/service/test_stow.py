"""STOW-RS towards web servers that answer as Orthanc does not."""

import email
import io
import json
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pydicom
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


def as_json(uids, reason=None):
    failure = {"00081197": {"vr": "US", "Value": [reason]}} if reason else {}
    items = [{"00081155": {"vr": "UI", "Value": [uid]}, **failure} for uid in uids]
    return json.dumps({"00081198" if reason else "00081199": {"vr": "SQ", "Value": items}})


def as_xml(uids):
    item = '<Item><DicomAttribute tag="00081155"><Value number="1">{}</Value></DicomAttribute></Item>'
    return (
        '<NativeDicomModel xmlns="http://dicom.nema.org/PS3.19/models/NativeDICOM">'
        f'<DicomAttribute tag="00081199">{"".join(map(item.format, uids))}</DicomAttribute></NativeDicomModel>'
    )


@contextmanager
def web_archive(monkeypatch, status, content_type, reply, host="127.0.0.1"):
    """Yields its address, and the Host and the path of each request."""
    seen = []

    class Store(BaseHTTPRequestHandler):
        def do_POST(self):
            seen.append(self.headers["Host"] + self.path)
            body = self.rfile.read(int(self.headers["Content-Length"]))
            message = email.message_from_bytes(f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode() + body)
            parts = [io.BytesIO(part.get_payload(decode=True)) for part in message.get_payload()]
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.end_headers()
            self.wfile.write(reply([pydicom.dcmread(part).SOPInstanceUID for part in parts]).encode())

    class Server(HTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    monkeypatch.setenv("no_proxy", "*")
    with Server((host, 0), Store) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"{f'[{host}]' if ':' in host else host}:{server.server_port}", seen
        finally:
            server.shutdown()


def has_ipv6():
    with suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False


@pytest.mark.parametrize(
    "server",
    [
        (200, "application/dicom+json; charset=utf-8", as_json),
        (202, "application/json", lambda uids: f"[{as_json(uids)}]"),
        (200, "application/dicom+xml; charset=utf-8", as_xml),
        (409, "application/dicom+json", lambda uids: as_json(uids, 45070)),
        (409, "application/dicom+json", lambda uids: as_json(uids, 0x0111)),
        pytest.param(
            (200, "application/dicom+json", as_json, "::1"),
            marks=pytest.mark.skipif(not has_ipv6(), reason="This host has no IPv6 loopback."),
        ),
    ],
    ids=["charset", "list", "XML", "Azure has it", "duplicate", "IPv6"],
)
def test_a_reply_confirms_in_each_of_its_forms(server, new_study, monkeypatch):
    paths = new_study("P").passes[0]
    with web_archive(monkeypatch, *server) as (address, seen):
        assert list(choose_archive(f"http://{address}/v2/", Tls()).send(paths)) == paths
    assert seen == [f"{address}/v2/studies"]


@pytest.mark.parametrize(
    ("status", "reason", "refused"),
    [(409, 0x0122, True), (415, None, True), (409, 0xA700, False), (503, None, False)],
)
def test_a_refusal_of_the_files_is_told_from_an_archive_in_trouble(status, reason, refused, new_study, monkeypatch):
    paths, reply = new_study("P").passes[0], lambda uids: as_json(uids, reason) if reason else "No."
    with web_archive(monkeypatch, status, "text/plain", reply) as (address, _), pytest.raises(Undelivered) as caught:
        next(choose_archive(f"http://{address}", Tls()).send(paths))
    assert list(caught.value.refused) == paths * refused
