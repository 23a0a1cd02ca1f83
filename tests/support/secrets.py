"""Made-up secrets and harmless look-alikes. They are assembled when asked for, so no file holds one."""

import base64
import json
import string
import uuid
from random import Random

ALNUM = string.ascii_letters + string.digits
URLSAFE = ALNUM + "_-"
UPPER = string.ascii_uppercase + string.digits
HEX = "0123456789abcdef"


def drawn(random, alphabet, length):
    return "".join(random.choices(alphabet, k=length))


def digits(random, length):
    return drawn(random, string.digits, length)


def api_key(random):
    prefix, alphabet, length = random.choice(
        [
            (("sk", "-proj-"), URLSAFE, 120),
            (("sk", "-"), ALNUM, 48),
            (("sk", "-"), HEX, 32),
            (("sk", "-ant-api03-"), URLSAFE, 95),
            (("sk", "_live_"), ALNUM, 24),
            (("AK", "IA"), UPPER, 16),
            (("AI", "za"), URLSAFE, 35),
            (("gh", "p_"), ALNUM, 36),
            (("github", "_pat_"), ALNUM + "_", 82),
            (("gl", "pat-"), URLSAFE, 20),
            (("xo", "xb-2417-"), ALNUM, 40),
            (("h", "f_"), string.ascii_letters, 34),
            (("gs", "k_"), ALNUM, 52),
            (("LT", "AI"), ALNUM, 20),
        ]
    )
    return "".join(prefix) + drawn(random, alphabet, length)


def jwt(random):
    claims = ({"alg": "HS256", "typ": "JWT"}, {"sub": digits(random, 6)})
    parts = [*(json.dumps(part).encode() for part in claims), random.randbytes(32)]
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


def private_key(random):
    title = random.choice(["", "RSA ", "EC ", "OPENSSH "]) + "PRIVATE " + "KEY"
    return (
        f"-----BEGIN {title}-----\n{base64.encodebytes(random.randbytes(200)).decode()}-----END {title}-----"
    )


def email(random):
    name = random.choice(["ana.souza", "li_wei", "j.o+shop", "Mette-K", "josé", "o'neil", "x"])
    domain = random.choice(["example.com", "mail.example.co.uk", "example.cn", "my-firm.example"])
    return f"{name}{digits(random, 4)}@{domain}"


def phone(random):
    layout = random.choice(
        [
            "+1 415 5## ####",
            "+14155######",
            "(415) 5##-####",
            "415-5##-####",
            "415.5##.####",
            "+44 20 7### ####",
            "020 7### ####",
            "+49 30 ########",
            "+33 6 ## ## ## ##",
            "+91 98### #####",
            "+86138########",
            "+86 139 #### ####",
            "186-####-####",
            "010-6#######",
        ]
    )
    return "".join(digits(random, 1) if sign == "#" else sign for sign in layout)


def with_luhn_digit(body):
    total = sum(sum(divmod(int(d) * (2 - i % 2), 10)) for i, d in enumerate(reversed(body)))
    return body + str(-total % 10)


def card(random):
    prefix, groups = random.choice(
        [("4", [4] * 4), ("53", [4] * 4), ("37", [4, 6, 5]), ("62", [4] * 4 + [3])]
    )
    number = iter(with_luhn_digit(prefix + digits(random, sum(groups) - len(prefix) - 1)))
    return random.choice(["", " ", "-"]).join("".join(next(number) for _ in range(size)) for size in groups)


def iban(random):
    country, bank, length = random.choice(
        [("DE", "", 18), ("GB", "WEST", 14), ("NL", "ABNA", 10), ("FR", "", 23)]
    )
    account = bank + digits(random, length)
    check = 98 - int("".join(str(int(sign, 36)) for sign in f"{account}{country}00")) % 97
    number = f"{country}{check:02}{account}"
    return random.choice(["", " "]).join(number[i : i + 4] for i in range(0, len(number), 4))


def ssn(random):
    return f"{random.randint(100, 665)}-{random.randint(10, 99)}-{random.randint(1000, 9999)}"


def cn_id(random):
    body = f"110105{random.randint(1950, 2010)}{random.randint(1, 12):02}{random.randint(1, 28):02}"
    body += digits(random, 3)
    weights = (7, 9, 10, 5, 8, 4, 2, 1, 6, 3, 7, 9, 10, 5, 8, 4, 2)
    return body + "10X98765432"[sum(int(d) * w for d, w in zip(body, weights, strict=True)) % 11]


def password(random):
    """It has no telling shape, so only what is around it can give it away."""
    return drawn(random, ALNUM, 5) + random.choice("!#$*_-") + drawn(random, ALNUM, 5) + digits(random, 1)


SHAPED = {make.__name__: make for make in (api_key, jwt, private_key, email, phone, card, iban, ssn, cn_id)}

# Ways that a value stands in a text.
SETTINGS = {
    "alone": lambda value: value,
    "prose": lambda value: f"They gave me {value}. Is that enough?",
    "brackets": lambda value: f"Customer ({value}), since 2021",
    "lines": lambda value: f"first\n{value}\nlast",
    "code": lambda value: f'client = connect("{value}", retries=3)',
    "csv": lambda value: f"17,Ana,{value},2027-01-02",
    "chinese": lambda value: f"请使用{value}联系我们，谢谢",
    "json": lambda value: json.dumps({"rows": [{"note": f"see\n{value}\tnow"}]}),
    "chinese json": lambda value: json.dumps({"备注": f"号是{value}谢谢"}),
    "json in json": lambda value: json.dumps({"body": json.dumps({"text": f'"{value}"\n'})}),
    "json in prose": lambda value: "Got " + json.dumps(json.dumps({"text": f"号\n{value}"})) + " back",
    "json cut short": lambda value: json.dumps({"a": f"x\n{value}", "b": "more"})[:-5],
}

PASSWORD_SETTINGS = (
    "password={}",
    "DB_PASSWORD={} ./run",
    "export SERVICE_API_KEY='{}'",
    "db:\n  password: {}\n  port: 5432",
    'connect(user="ana", password="{}")',
    'client_secret: str = "{}"',
    'os.environ["ACME_TOKEN"] = "{}"',
    "{{'passwd': '{}', 'user': 'ana'}}",
    'reply: {{\\"accessToken\\": \\"{}\\"}}',
    "postgres://ana:{}@db.internal:5432/shop",
    "redis://:{}@cache",
    "Server=db;User Id=ana;Password={};Encrypt=true",
    "https://api.example.com/v1?page=2&api_key={}&sort=new",
    "curl -u ana:{} https://example.com",
    "mysql --password {} shop",
    "X-Api-Key: {}",
    "Authorization: Bearer {}",
    "Cookie: theme=dark; sid={}",
    "<password>{}</password>",
    "- name: DB_PASSWORD\n  value: {}",
    "**Password:** {}",
    "My password is {}, please keep it safe.",
    "log in with password {} and retry",
    "我的密码是{}，请保密",
    "密码：{}",
)

# Evidence that looks like a secret.
EVIDENCE = {
    "uuid": lambda r: str(uuid.UUID(int=r.getrandbits(128), version=4)),
    "commit hash": lambda r: f"commit {drawn(r, HEX, r.choice([7, 12, 40, 64]))}",
    "trace and span id": lambda r: f"00-{drawn(r, HEX, 32)}-{drawn(r, HEX, 16)}-01",
    "call id": lambda r: r.choice(["call_", "toolu_01", "chatcmpl-", "pi_3"]) + drawn(r, ALNUM, 24),
    "epoch time": lambda r: "17" + digits(r, r.choice([8, 11, 14, 17])),
    "date and time": lambda r: f"2027-01-{r.randint(10, 28)}{r.choice('T ')}09:30:15.{digits(r, 6)}+08:00",
    "price": lambda r: f"{r.choice('$€+')}{r.uniform(1, 10**7):{r.choice([',.2f', '.2f'])}}",
    "fraction": lambda r: repr(r.uniform(-200, 200) * r.choice([1, 0.001])),
    "token count": lambda r: (
        f"{r.choice(['max_tokens=', 'tokens: ', 'input_tokens: '])}{r.randint(1, 10**7)}"
    ),
    "page token": lambda r: f"next_page_token={drawn(r, ALNUM, 24)}",
    "version or address": lambda r: ".".join(str(r.randint(0, 255)) for _ in range(r.choice([3, 4]))),
    "order number": lambda r: r.choice(["ORD-", "#W", "A-", "INV-2027-"]) + digits(r, r.randint(4, 10)),
    "marketplace order": lambda r: f"11{digits(r, 1)}-{digits(r, 7)}-{digits(r, 7)}",
    "named long number": lambda r: (
        r.choice(["order ", "tracking no. ", "订单号"]) + digits(r, r.randint(11, 19))
    ),
}


def one_of_each(seed=0):
    """A text that holds a secret of every kind, and the pieces of them that must never be found."""
    random = Random(seed)
    values = [make(random) for make in SHAPED.values()]
    hidden = password(random)
    text = " ; ".join([*values, f"password={hidden}"])
    return text, [telltale(value) for value in [*values, hidden]]


def telltale(value):
    """A piece of the value that stays the same however it is escaped."""
    return value.split("\n")[1][:40] if "\n" in value else value[-16:]
