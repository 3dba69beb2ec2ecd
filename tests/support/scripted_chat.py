"""An OpenAI-compatible server on loopback that gives scripted replies, for apps under test."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class ScriptedChat(ThreadingHTTPServer):
    """Replies in turn, repeating the last: text, a `(tool, arguments)` call, or an HTTP status."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.replies = [""]
        self.requests = []

    def say(self, *replies):
        self.replies, self.requests = list(replies), []


@contextmanager
def scripted_chat():
    with ScriptedChat() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.endswith("/embeddings"):
            texts = [request["input"]] if isinstance(request["input"], str) else request["input"]
            data = [{"index": index, "embedding": [1.0, 0.5]} for index in range(len(texts))]
            return self._send(200, json.dumps({"data": data, "model": "embedder"}))
        self.server.requests.append(request)
        replies = self.server.replies
        reply = replies.pop(0) if len(replies) > 1 else replies[0]
        if isinstance(reply, int):
            return self._send(reply, json.dumps({"error": {"message": "scripted"}}))
        if isinstance(reply, tuple):
            function = {"name": reply[0], "arguments": json.dumps(reply[1])}
            call = {"index": 0, "id": f"call{len(replies)}", "type": "function"}
            pieces, finish = [{"tool_calls": [call | {"function": function}]}], "tool_calls"
            message = pieces[0]
        else:
            pieces = [{"content": reply[at : at + 8]} for at in range(0, len(reply), 8)]
            message, finish = {"content": reply}, "stop"

        def body(finish_reason, **parts):
            parts = {name: {"role": "assistant"} | part for name, part in parts.items()}
            choice = {"index": 0, "finish_reason": finish_reason} | parts
            identity = {"id": f"reply{len(self.server.requests)}", "model": "scripted"}
            return json.dumps(identity | {"created": 1, "choices": [choice]})

        if not request.get("stream"):
            return self._send(200, body(finish, message=message))
        events = [body(None, delta=piece) for piece in pieces] + [body(finish, delta={}), "[DONE]"]
        return self._send(200, "".join(f"data: {each}\n\n" for each in events), "text/event-stream")

    def _send(self, status, text, content_type="application/json"):
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
