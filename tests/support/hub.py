"""A Hub on loopback, with the routes that the real client uses to create, upload and download repos."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN, READ_TOKEN = "hf_loopback_write", "hf_loopback_read"
API = re.compile(r"/api/(models|datasets)/([^/]+/[^/]+)(?:/([\w-]+)/[^/]+/?(.*))?")
FILE = re.compile(r"/(datasets/)?([^/]+/[^/]+)/resolve/[^/]+/(.+)")


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Routes)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}  # (kind, name) -> {path: bytes}
        self.private, self.commits, self.refuse_commits = {}, [], False
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def environment(self, home, token=TOKEN):
        """The server is also the proxy, so that no request of a library can leave this machine."""
        proxies = {
            name: self.url for scheme in ("http", "https") for name in (f"{scheme}_proxy", f"{scheme.upper()}_PROXY")
        }
        return proxies | {
            "no_proxy": "",
            "NO_PROXY": "",
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(home),
            "HF_TOKEN": token,
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
        }


def digest(content):
    return hashlib.sha1(content).hexdigest()


def revision(files):
    return digest(repr(sorted((path, digest(content)) for path, content in files.items())).encode())


def entries(files):
    folders = {path.rpartition("/")[0] for path in files} - {""}
    return [
        *({"type": "directory", "path": path, "size": 0, "oid": digest(path.encode())} for path in sorted(folders)),
        *({"type": "file", "path": path, "size": len(data), "oid": digest(data)} for path, data in files.items()),
    ]


class Routes(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, content, status=200, **headers):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        url = urlsplit(self.path)
        path = unquote(url.path)
        if match := API.fullmatch(path):
            kind, name, action, folder = match.groups()
        elif match := FILE.fullmatch(path):
            kind, name, action, folder = "datasets" if match[1] else "models", match[2], "resolve", match[3]
        if not match or (kind, name) not in self.server.repos:
            return self.reply({"error": "Not found"}, 404, X_Error_Code="RepoNotFound")
        files = self.server.repos[kind, name]
        if action == "tree":
            deep = parse_qs(url.query).get("recursive", ["false"])[0].lower() in ("true", "1")
            below = [entry for entry in entries(files) if not folder or entry["path"].startswith(f"{folder}/")]
            if below or not folder:
                return self.reply([entry for entry in below if deep or entry["path"].rpartition("/")[0] == folder])
        elif action != "resolve":
            siblings, private = [{"rfilename": path} for path in files], self.server.private.get(name, False)
            return self.reply({"id": name, "sha": revision(files), "siblings": siblings, "private": private})
        elif folder in files:
            return self.reply(files[folder], ETag=f'"{digest(files[folder])}"', X_Repo_Commit=revision(files))
        return self.reply({"error": "No such file"}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=revision(files))

    do_HEAD = do_GET

    def do_POST(self):
        hub, path = self.server, urlsplit(self.path).path
        body = self.rfile.read(int(self.headers["Content-Length"]))
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if path == "/api/validate-yaml":
            return self.reply({})
        if token not in (TOKEN, READ_TOKEN):
            return self.reply({"error": "Invalid credentials in Authorization header"}, 401)
        if path == "/api/repos/create":
            request = json.loads(body)
            name = f"{request.get('organization') or 'user'}/{request['name']}"
            if ("models", name) in hub.repos:
                return self.reply({"url": f"{hub.url}/{name}"}, 409)
            hub.repos["models", name] = {}
            hub.private[name] = request.get("private") or request.get("visibility") == "private"
            return self.reply({"url": f"{hub.url}/{name}"})
        kind, name, action, _ = API.fullmatch(path).groups()
        if action == "paths-info":
            wanted = parse_qs(body.decode())["paths"]
            return self.reply([entry for entry in entries(hub.repos[kind, name]) if entry["path"] in wanted])
        if token == READ_TOKEN or (action == "commit" and hub.refuse_commits):
            return self.reply({"error": "You may not write here"}, 403)
        if action == "preupload":
            modes = {"uploadMode": "regular", "shouldIgnore": False}
            return self.reply({"files": [{"path": file["path"], **modes} for file in json.loads(body)["files"]]})
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "file":
                hub.repos[kind, name][line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "deletedFile":
                del hub.repos[kind, name][line["value"]["path"]]
        hub.commits.append(name)
        commit = revision(hub.repos[kind, name])
        return self.reply({"commitOid": commit, "commitUrl": f"{hub.url}/{name}/commit/{commit}"})
