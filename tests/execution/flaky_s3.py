"""moto's S3 server on a loopback port, with errors that pass: python flaky_s3.py PORT"""

import itertools
import logging
import sys

from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug import Response, run_simple

FAILURES = {
    ("GET", "apply/images/a04.jpg"): 2,
    ("GET part of", "apply/images/a06.jpg"): 1,
    ("PUT", "train.zarr/words/value/c.1.0.0"): 2,
}
moto, numbers = DomainDispatcherApplication(create_backend_app), itertools.count(1)


def error(status, code):
    print(code, flush=True)
    body = f"<Error><Code>{code}</Code><Message>Try again.</Message></Error>"
    return Response(body, status, content_type="application/xml")


def serve(request, respond):
    handler, method = moto, request["REQUEST_METHOD"] + " part of" * ("HTTP_RANGE" in request)
    for (failing, ending), left in FAILURES.items():
        if left and method == failing and request["PATH_INFO"].endswith(ending):
            FAILURES[failing, ending] -= 1
            handler = error(500, "InternalError")
    if method != "PUT" and request["PATH_INFO"].endswith("archived.jpg"):
        handler = error(403, "InvalidObjectState")
    if handler is moto and method != "HEAD" and next(numbers) % 200 == 0:
        handler = error(503, "SlowDown")
    if handler is not moto:
        request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
    return handler(request, respond)


if __name__ == "__main__":
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    run_simple("127.0.0.1", int(sys.argv[1]), serve, threaded=True)
