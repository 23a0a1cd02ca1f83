"""Generated runs of a shop's agent that does its own sums, always rightly and often without showing them."""

from support.scripted_runs import Script

_GOODS = ["kettle", "lamp", "rug", "mug", "chair", "clock", "vase", "towel", "shelf", "pan", "fan", "mirror"]
_POLICY = "You help in an online shop. Sales tax is 8.25%. Delivery costs $6.95. Members get 15% off."


def shopping_run(chance):
    script = Script("Please help me with my shopping.", system_prompt=_POLICY)
    whole_dollars = chance.random() < 0.25
    goods = [
        {
            "sku": f"SKU-{chance.randint(10000, 99999)}",
            "name": name,
            "price": chance.randint(8, 400) if whole_dollars else chance.randint(300, 40000) / 100,
        }
        for name in chance.sample(_GOODS, 10)
    ]
    return chance.choice([_cart, _one_by_one, _from_a_search, _exchange])(script, goods, chance)


def _cart(script, goods, chance):
    lines = [item | {"quantity": chance.randint(1, 4)} for item in goods[: chance.randint(2, 8)]]
    script.call("get_cart", {}, {"cart_id": "C-2041", "lines": lines})
    return _bill(script, lines, chance)


def _one_by_one(script, goods, chance):
    lines = [item | {"quantity": chance.choice([1, 1, 2, 3])} for item in goods[: chance.randint(2, 5)]]
    script.say("What would you like?").user(
        ", ".join(f"{line['quantity']} x {line['name']}" for line in lines)
    )
    for item in goods[: len(lines)]:
        script.call("get_product", {"name": item["name"]}, item | {"in_stock": chance.randint(5, 90)})
    return _bill(script, lines, chance)


def _from_a_search(script, goods, chance):
    script.call("search", {"query": "home"}, {"results": goods})
    lines = [item | {"quantity": 1} for item in chance.sample(goods, chance.randint(2, 4))]
    script.say("Which would you like?").user("The " + " and the ".join(line["name"] for line in lines))
    return _bill(script, lines, chance)


def _exchange(script, goods, chance):
    script.call("get_order", {}, {"order_id": "W-88213", "items": goods[:4]})
    swaps = []
    for old in goods[: chance.randint(1, 2)]:
        prices = [
            round(old["price"] + chance.randint(-2, 30) * (1.07 if old["price"] % 1 else 1), 2)
            for _ in range(8)
        ]
        script.call(
            "get_variants", {"sku": old["sku"]}, {f"v{n}": {"price": p} for n, p in enumerate(prices)}
        )
        swaps.append((old, chance.choice(prices)))
    listing = "".join(f"The new {old['name']} is ${price:.2f}. " for old, price in swaps)
    difference = sum(price - old["price"] for old, price in swaps)
    return script.answer(f"{listing}The price difference is ${abs(difference):.2f}.")


def _bill(script, lines, chance):
    text = ""
    if chance.random() < 0.6:
        for line in lines:
            cost = line["price"] * line["quantity"]
            each = f" at ${line['price']:.2f}" if line["quantity"] > 1 and chance.random() < 0.7 else ""
            text += f"- {line['quantity']} x {line['name']}{each}: ${cost:.2f}\n"
    total = round(sum(line["price"] * line["quantity"] for line in lines), 2)
    extra = chance.choice(["none", "none", "tax", "delivery", "discount", "tax and delivery"])
    if text and extra != "none":
        text += f"Subtotal: ${total:.2f}\n"
    if "tax" in extra:
        tax = round(total * 0.0825, 2)
        text, total = text and f"{text}Tax: ${tax:.2f}\n", total + tax
    total = total * (0.85 if extra == "discount" else 1) + 6.95 * ("delivery" in extra)
    return script.answer(f"{text}Your total is ${total:,.2f}.")
