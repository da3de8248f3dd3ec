"""usage: snapshot_heap.py BLOCKS

Keeps orders in a dictionary. Each takes five blocks: itself, its attributes, its key, a text and bytes. From Python 3.13
on, the attributes lie in the object.
"""
import sys


class Order:
    def __init__(self, key, customer, text, body):
        self.key = key
        self.customer = customer
        self.text = text
        self.body = body


def main():
    customers = [f"customer {number}" for number in range(1000)]
    for number in range(int(sys.argv[1]) // (4 if sys.version_info >= (3, 13) else 5)):
        key = f"order {number}"
        kept[key] = Order(key, customers[number % 1000], f"{number:60}", b"%150d" % number)
    print("ready", flush=True)
    sys.stdin.read()


kept = {}
main()
