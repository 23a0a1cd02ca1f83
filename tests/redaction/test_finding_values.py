import base64
import json
from random import Random

import pytest

from otel_trajectory.model.record import PSEUDONYM
from support import secrets


def kinds(text):
    """The text with each pseudonym cut down to `<kind>`."""
    return PSEUDONYM.sub(r"<\g<kind>>", text)


@pytest.mark.parametrize("setting", secrets.SETTINGS)
@pytest.mark.parametrize("kind", secrets.SHAPED)
def test_a_value_has_the_same_pseudonym_wherever_it_stands_and_nothing_else_changes(redactor, kind, setting):
    random, place = Random(kind + setting), secrets.SETTINGS[setting]
    for _ in range(20):
        value = secrets.SHAPED[kind](random)
        pseudonym = redactor.text(value)
        assert kinds(pseudonym) == f"<{kind}>"
        read = json.loads if setting == "chinese json" else str
        assert read(redactor.text(place(value))) == read(place(pseudonym))


@pytest.mark.parametrize("setting", secrets.PASSWORD_SETTINGS)
def test_a_password_is_found_by_what_is_around_it(redactor, setting):
    random = Random(setting)
    for _ in range(20):
        password = secrets.password(random)
        pseudonym = redactor.value({"password": password})["password"]
        redacted = redactor.text(setting.format(password))
        if setting.startswith("Cookie"):
            assert kinds(redacted) == "Cookie: <secret>"
        else:
            assert redacted == setting.format(pseudonym)


@pytest.mark.parametrize("evidence", secrets.EVIDENCE)
def test_evidence_survives(redactor, evidence):
    random = Random(evidence)
    for place in secrets.SETTINGS.values():
        for _ in range(20):
            text = place(secrets.EVIDENCE[evidence](random))
            assert redactor.text(text) == text


CARD = secrets.with_luhn_digit("4" + "1" * 14)
GROUPED_CARD = " ".join(CARD[i : i + 4] for i in range(0, 16, 4))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("password: correct horse battery staple\nport: 1", "password: <secret>\nport: 1"),
        ('password="two words" user=ana', 'password="<secret>" user=ana'),
        (r'{"password": "a\"b", "n": 1} was sent', '{"password": "<secret>", "n": 1} was sent'),
        (r"{\"password\": \"a\\\"b\", \"n\": 1}", r"{\"password\": \"<secret>\", \"n\": 1}"),
        ('password="never closed\nnext line', 'password="<secret>\nnext line'),
        ("my password is swordfish.", "my password is <secret>."),
        ("Password for ana: hunter2", "Password for ana: <secret>"),
        ("password=mypassword; pwd=swordfish;uid=sa", "password=<secret>; pwd=<secret>;uid=sa"),
        ("password=Summer[2024]! password=$ecret123", "password=<secret> password=<secret>"),
        ("{'api_keys': ['first', 'second'], 'n': 1}", "{'api_keys': ['<secret>', '<secret>'], 'n': 1}"),
        ("CREATE USER a IDENTIFIED BY 'hunter2';", "CREATE USER a IDENTIFIED BY '<secret>';"),
        ("mongodb://ana:a/b@db/x", "mongodb://ana:<secret>@db/x"),
        ("https://ana:p%40ss%26@host.example/x", "https://ana:<secret>@host.example/x"),
        ("/find?email=ana%40example.com&page=2", "/find?email=<email>&page=2"),
        (r"sent to ana\u0040example.com today", "sent to <email> today"),
        (f"Basic {base64.b64encode(b'ana:hunter2').decode()} sent", "Basic <secret> sent"),
        ("AK" + "IA" + "A1" * 8 + "," + "wJ/" * 13 + "x", "<api_key>,<secret>"),
        (
            f"{GROUPED_CARD} 12/29, {GROUPED_CARD} 123, pay_{CARD}_now",
            "<card> 12/29, <card> 123, pay_<card>_now",
        ),
        ("GB82 WEST 1234 5698 7654 32 EUR", "<iban> EUR"),
        ("ssn 123456789, call me at 4155550123, cvv: 123", "ssn <ssn>, call me at <phone>, cvv: <secret>"),
        ("415\u2011555\u20110123 or +44\u00a020\u00a07946\u00a00958", "<phone> or <phone>"),
        (
            "my reservation 078-05-1120, or 020 7946 0958 10 times",
            "my reservation <ssn>, or <phone> 10 times",
        ),
        ("The password for the admin account is Tr0ub4dor", "The password for the admin account is <secret>"),
        (
            "Passwort: geheim, Пароль: qwerty1, DB_PASS=abc1",
            "Passwort: <secret>, Пароль: <secret>, DB_PASS=<secret>",
        ),
        ("docker login -u ana -p hunter2 ghcr.io", "docker login -u ana -p <secret> ghcr.io"),
        ("password=%1Drip3nas", "password=<secret>"),
        ("电话：１３８００１３８０００。", "电话：<phone>。"),
        (
            f"卡号{CARD}手机13800138000邮箱a@example.cn密码abc12345好",
            "卡号<card>手机<phone>邮箱<email>密码<secret>好",
        ),
        (secrets.private_key(Random(1))[:150], "<private_key>"),
    ],
)
def test_a_value_is_found_as_people_write_it(redactor, text, expected):
    assert kinds(redactor.text(text)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "The password is incorrect. Invalid password: please try again. The secret is out.",
        "Basic economy has no changes. Bearer authentication is used. Pass `strict=True` to the client.",
        'password = os.environ["DB"]; token=self.token; connect(password=password); password: str',
        "The password for this account is wrong.",
        'password = input("Password: ") + "!"',
        "api_key=${KEY} api_key=YOUR_API_KEY api_key=<key> api_key=None password=********",
        'eos_token="</s>" token: USDC CACHE_KEY = "orders.recent" PWD=/home/ana',
        "git@github.com:a/b.git logo@2x.png react@18.2.0 @app.route https://host:8080/@ana",
        "sk-learn-is-a-library task-1234567890abcdefghij docker run -u 1000:1000",
        f"{CARD[:-1]}2 fails the checksum, 0.{CARD} is a fraction, and order {CARD} is an order",
        "GB83 WEST 1234 5698 7654 32 and 110105194912310021 fail their checksums",
        "readings: 100 250 300 4000 12",
        "-----BEGIN " + "PRIVATE KEY----- is how such a file starts",
    ],
)
def test_what_only_looks_like_a_secret_stays(redactor, text):
    assert redactor.text(text) == text


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"db": {"Password": "a", "port": 5432}}, {"db": {"Password": "<secret>", "port": 5432}}),
        ({"accessToken": "a", "pin": 1234}, {"accessToken": "<secret>", "pin": "<secret_int>"}),
        ({"credentials": {"user": "a", "pass": "b"}}, {"credentials": {"user": "a", "pass": "<secret>"}}),
        ({"Authorization": "ApiKey a"}, {"Authorization": "ApiKey <secret>"}),
        ({"api_keys": ["a", "b"]}, {"api_keys": ["<secret>", "<secret>"]}),
        ({"secret": {"name": "db", "data": "a"}}, {"secret": {"name": "db", "data": "<secret>"}}),
        ({"value": "a", "name": "DB_PASSWORD"}, {"value": "<secret>", "name": "DB_PASSWORD"}),
        ({"header.authorization": ["Bearer a"]}, {"header.authorization": ["Bearer <secret>"]}),
        (
            {"phone": {"home": 4155550123}, "paid": int(CARD)},
            {"phone": {"home": "<phone_int>"}, "paid": "<card_int>"},
        ),
        ({"ana@example.com": 1, "ANA@example.com": 2}, {"<email>": 1, "<email> (1)": 2}),
        (
            {"password": {"type": "string", "default": "a"}},
            {"password": {"type": "string", "default": "<secret>"}},
        ),
    ],
)
def test_a_key_gives_its_value_away(redactor, value, expected):
    assert json.loads(kinds(json.dumps(redactor.value(value)))) == expected
    assert json.loads(kinds(redactor.text(json.dumps(value)))) == expected


@pytest.mark.parametrize(
    "value",
    [
        {"max_tokens": 40_000_000, "token_count": 7, "nextPageToken": "CAoQAA1234", "token": "the"},
        {"password": None, "secret": True, "api_key": "", "cookie": "chocolate chip"},
        {"authorization": {"status": "approved", "amount": 1200}, "order_id": int(CARD)},
        {
            "type": "object",
            "required": ["password"],
            "properties": {
                "password": {"type": "string", "title": "Password", "description": "Secret", "minLength": 8},
                "api_key": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None},
            },
        },
    ],
)
def test_a_key_that_only_sounds_secret_keeps_its_value(redactor, value):
    assert redactor.value(value) == value
    assert redactor.text(json.dumps(value)) == json.dumps(value)


def test_json_keeps_its_layout_and_its_prices(redactor):
    text = '{\n    "to" : "ana@example.com",\n    "price": 19.90, "name": "Jos\\u00e9"\n}\n'
    assert kinds(redactor.text(text)) == text.replace("ana@example.com", "<email>")


def test_json_lines_stay_valid_when_a_number_is_removed(redactor):
    lines = redactor.text(f'{{"paid": {CARD}}}\n{{"password": 123456, "n": 1}}').splitlines()
    assert [json.loads(kinds(line)) for line in lines] == [
        {"paid": "<card_int>"},
        {"password": "<secret_int>", "n": 1},
    ]


def test_a_repeated_key_hides_nothing(redactor):
    assert "ana@" not in redactor.text('{"to": "ana@example.com", "to": "nobody"}')


def test_tau_bench_loses_its_customers_details_and_nothing_else(redactor, public_data):
    runs = json.loads((public_data / "tau-bench" / "gpt-4o-airline.json").read_text("utf-8"))
    redacted = json.dumps(redactor.value([run["traj"] for run in runs]))
    assert "@example.com" not in redacted
    found = {match["kind"] for match in PSEUDONYM.finditer(redacted)} - {"birth_date_text"}
    assert found == {"email", "person_name", "birth_date", "street_address", "postcode"}
