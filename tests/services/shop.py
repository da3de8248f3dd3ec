"""A Flask application with caches, sessions and cyclic garbage. LEAK names the leak to plant, if any."""
import collections
import functools
import json
import logging
import os
import re
import threading

from flask import Flask, render_template_string, request

LEAK = os.environ.get("LEAK")
CACHE_SIZE = int(os.environ.get("CACHE_SIZE", 1000))
app = Flask(__name__)
logging.basicConfig(filename=os.devnull, level=logging.INFO)
PAGE = app.jinja_env.from_string("<h1>{{ name }}</h1>{% for line in lines %}<p>{{ line.sku }} {{ line.note }}{% endfor %}")
CATALOGUE = {f"sku-{number}": {"price": number % 97, "title": f"article {number}"} for number in range(5000)}

lock = threading.Lock()
sessions = collections.OrderedDict()
recent = collections.deque(maxlen=CACHE_SIZE // 3)
counts = collections.Counter()
audit, receipts, listeners, slow, journal = [], {}, [], [], bytearray()


class Cart:
    def __init__(self, lines):
        self.lines = [Line(self, line) for line in lines]


class Line:
    def __init__(self, cart, fields):
        self.cart, self.sku, self.note = cart, fields["sku"], fields["note"]


@functools.lru_cache(maxsize=CACHE_SIZE * 3 // 2)
def recommendations(customer):
    return [f"sku-{(customer * step) % 5000} is bought by people like {customer}" for step in range(12)]


def session_of(customer):
    with lock:
        session = sessions.pop(customer, None) or {"token": os.urandom(400).hex(), "visits": 0}
        sessions[customer] = session
        if len(sessions) > CACHE_SIZE:
            sessions.popitem(last=False)
    return session


def plant(number, text):
    if LEAK == "list":
        audit.append(json.loads(text))  # leak: list
    elif LEAK == "dict":
        receipts[number] = text * 4  # leak: dict
    elif LEAK == "closure":
        listeners.append(functools.partial(print, [f"{number} {step}" for step in range(100)]))  # leak: closure
    elif LEAK == "buffer":
        journal.extend(text.encode() * 4)  # leak: buffer
    elif LEAK == "slow" and number % 10 == 0:
        slow.append(f"order {number} was late" * 20)  # leak: slow


@app.route("/orders/<int:number>")
def order(number):
    customer = number * 7919 % 100003
    lines = [{"sku": f"sku-{(number + step) % 5000}", "note": "wrap it " * 4} for step in range(12 + number % 9)]
    text = json.dumps({"customer": customer, "lines": lines})
    cart = Cart(json.loads(text)["lines"])
    session_of(customer)["visits"] += 1
    recent.append((number, request.path, recommendations(customer)[0]))
    counts[re.sub(r"\d", "0", request.path), number % 50] += 1
    logging.info("order %d has %d lines", number, len(cart.lines))
    plant(number, text)
    if number % 400 == 0:
        return render_template_string("{{ report|length }}", report=[dict(item) for item in CATALOGUE.values()])
    return PAGE.render(name=customer, lines=cart.lines)
