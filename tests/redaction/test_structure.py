"""A value is judged by its name, its place and its look. `§` stands where the value is."""

import base64
import json
import re
from random import Random

import pytest

from otel_trajectory.model.record import PSEUDONYM, Record
from otel_trajectory.redaction.rules import vocabulary
from support import secrets

PASSWORDS = ("Vq7g9Su82Pmd3L", "Tr0ub4dor!x", "k9#Lm2$pQz")

SETTINGS = [
    "DB_PASSWORD_READONLY=§",
    "export STRIPE_SECRET_LIVE=§ # rotated",
    "GITHUB_TOKEN_CI=§\nDEBUG=1",
    "PGPASSWORD=§ psql -h db",
    "MAILER_PASS=§",
    "MAPS_KEY_EU=§",
    "spring.datasource.password=§",
    "//registry.example/:_authToken=§",
    "ENV API_TOKEN §",
    "- POSTGRES_PASSWORD=§",
    "PASSWORD: ${DB_PASSWORD:-§}",
    '$env:API_KEY = "§"',
    "Server=db;Uid=sa;Pwd=§;Encrypt=yes",
    "requirepass §",
    "RABBIT_COOKIE=§",
    "become_pass: !unsafe §",
    "passwords: [§]",
    "env:\n- value: §\n  name: DB_PASSWORD",
    "login: ana / §",
    "machine api.example login ana password §",
    "machine api.example\n  login ana\n  password §",
    "db.example:5432:shop:ana:§",
    ".example.com\tTRUE\t/\tTRUE\t1893456000\tsid\t§",
    "password    §\nusername    app",
    "password: |\n  §\nport: 1",
    "api_key: >-\n  §\n",
    "password: &db §",
    "api_keys:\n  - §\nport: 1",
    "passwords:\n  ana: §",
    "smtp:\n  user: ana\n  pass: §",
    "apiVersion: v1\ndata:\n  url: §\nkind: Secret",
    '~ password = "§" -> "§"',
    'variable "db_password" {\n  type    = string\n  default = "§"\n}',
    "- name: DB_PASSWORD\n  value: §\n- name: PORT\n  value: abc123x",
]
CODE = [
    'os.getenv("SECRET_KEY", "§")',
    'key = os.environ.get("API_TOKEN", default="§")',
    'password = os.getenv("DB", "§")',
    "const s = process.env.JWT_SECRET || '§';",
    "define('DB_PASSWORD', '§');",
    'ds.setPassword("§");',
    'req.Header.Set("X-Api-Key", "§")',
    'password := "§"',
    'signingKey := []byte("§")',
    'env::var("API_SECRET").unwrap_or_else(|_| "§".into())',
    'add_argument("--api-key", type=str, default="§")',
    'mysqli_connect("localhost", "root", "§", "shop");',
    "UPDATE users SET password = crypt('§', gen_salt('bf'));",
    'const API_KEY: &str = "§";',
    'password: SecretStr = SecretStr("§")',
    "'password' => '§',",
    'if password == "§":',
    'smtp.login("ana", "§")',
    "requests.get(url, auth=('ana', '§'))",
    'DriverManager.getConnection(url, "ana", "§");',
    "jwt.sign({ id: 1 }, '§')",
    "[(b'x-api-key', b'§')]",
    "await page.fill('#password', '§')",
    "page.getByLabel('Password').fill('§')",
    'driver.find_element(By.ID, "password").send_keys("§")',
    "{'text': '§', 'selector': '#password'}",
    '#define WIFI_PASSWORD "§"',
    "ALTER USER ana WITH PASSWORD '§';",
    "CREATE USER a IDENTIFIED WITH caching_sha2_password BY '§';",
]
COMMANDS = [
    "mysql -h db -P 3306 -u root -p§ shop",
    "sshpass -p '§' ssh host",
    "redis-cli -h cache -a § ping",
    "sqlcmd -S db -U sa -P '§'",
    "az login -u ana -p §",
    "ldapsearch -x -D cn=admin -w §",
    "htpasswd -bc .htpasswd ana §",
    "openssl pkcs12 -in a.p12 -passin pass:§",
    "keytool -list -storepass §",
    "echo 'ana:§' | chpasswd",
    "echo § | docker login -u ana --password-stdin",
    "aws ssm put-parameter --name /prod/db/password --value '§' --type SecureString",
    "aws configure set aws_secret_access_key §",
    "gh secret set DEPLOY_TOKEN --body '§'",
    "kubectl create secret generic db --from-literal=password=§",
    "--parameters ParameterKey=DBPassword,ParameterValue=§",
    "vault login §",
    "any-client host -u ana -p § --fast",
    "run --token § --verbose",
]
MARKUP = [
    '<add key="ApiKey" value="§" />',
    '<input type="password" name="pw" value="§">',
    '<wsse:Password Type="PasswordText">§</wsse:Password>',
    "<property><name>db.password</name>\n<value>§</value></property>",
    "<key>Password</key>\n<string>§</string>",
    '<string name="api_key">§</string>',
    'Content-Disposition: form-data; name="password"\r\n\r\n§\r\n--x',
    "user=ana&password=§&next=home",
    "| Password | § |",
    "<tr><th>user</th><th>password</th></tr><tr><td>ana</td><td>§</td></tr>",
    "COPY users (id, password) FROM stdin;\n1\t§",
    "| user | password |\n|---|---|\n| ana | `§` |\n| bob | § |",
    " id | password\n----+---\n  1 | §\n(1 row)",
    "+----+\n| id | api_key |\n+----+\n| 1 | § |\n+----+",
    'user,password,role\nbob,§,admin\n"Li, A",§,user',
    "user\tpassword\nbob\t§",
    "USER   PASSWORD   ROLE\nbob    §   admin",
    "INSERT INTO users (id, password, role) VALUES (1, '§', 'a'), (f(2, 3), '§', 'it''s');",
    '\x1b[34;1m"password"\x1b[0m: \x1b[0;32m"§"\x1b[0m',
    "     7\tpassword: |\n     8\t  §\n     9\tport: 1",
    "@@ -1 +1 @@\n - name: API_KEY\n-  value: §\n+  value: §",
    "conf/app.env:3:DB_PASS=§",
]
PROSE = [
    "Mein Passwort ist §.",
    "Mon mot de passe est §, merci",
    "Mi contraseña es §",
    "minha senha é § obrigado",
    "La mia password è §",
    "Мой пароль — §",
    "비밀번호는 §입니다",
    "パスワードは「§」です",
    "मेरा पासवर्ड § है",
    "كلمة المرور هي §",
    "I changed my password yesterday to § and it fails",
    "The password for ana@corp is:\n§",
    "use § as the password",
]
JSON = [
    {"Name": "prod/db", "SecretString": "§"},
    {"selector": "input[name='password']", "text": "§"},
    {"element": "Password textbox", "ref": "e12", "text": "§"},
    {"Name": "/prod/db", "Type": "SecureString", "Value": "§"},
    {"ParameterKey": "DBPassword", "ParameterValue": "§"},
    {"kind": "Secret", "data": {"url": "§"}},
    {"headers": [["accept", "*/*"], ["x-api-key", "§"]]},
    {"columns": ["user", "password"], "rows": [["ana", "§"]]},
    [["user", "role", "password"], ["ana", "admin", "§"]],
    {"args": ["run", "--password", "§"]},
    {"command": ["mysql", "-u", "root", "-p§"]},
    {"command": ["curl", "-u", "ana:§", "https://api.example"]},
    {"tokens": ["§"]},
    {"MyLösenord": "§"},
    {"用户密码": "§"},
]


def marked(redactor, content):
    """The content as it is stored, with `§` for each run of pseudonyms."""
    [record] = redactor.records([Record("tool", "", "", result=content)])
    assert redactor.value(record.result) == record.result
    text = PSEUDONYM.sub("§", json.dumps(record.result, ensure_ascii=False))
    return json.loads(re.sub("§(?:,? §)+(?![|])", "§", text) if "§ §" in text or "§, §" in text else text)


def filled(content, value):
    return json.loads(json.dumps(content, ensure_ascii=False).replace("§", value))


@pytest.mark.parametrize("place", SETTINGS + CODE + COMMANDS + MARKUP + PROSE + JSON, ids=str)
def test_a_password_goes_and_nothing_else(redactor, place):
    for password in PASSWORDS:
        assert marked(redactor, filled(place, password)) == place


@pytest.mark.parametrize(
    "password", ["Summer(2024)", "p@ss;w0rd&x=1", "a,b.c:d!", "it's\"9", "x<y>z[1]", "$up3r."]
)
@pytest.mark.parametrize("place", ["DB_PASSWORD=§\nPORT=1", "db:\n  password: §\n"])
def test_a_password_with_punctuation_goes_whole(redactor, place, password):
    assert marked(redactor, place.replace("§", password)) == place


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("Telefon: §", "01715550134"),
        ("Sie erreichen mich unter §.", "030 / 1234567"),
        ("Mi teléfono es §", "612 345 678"),
        ("Мой телефон §", "8 (916) 123-45-67"),
        ("電話番号は§です", "09012345678"),
        ("my mobile no. is §", "98765 43210"),
        ("You can call me on § after 5", "0412 345 678"),
        ("Loja: §", "(11) 98765-4321"),
        ("मुझे § पर कॉल करें", "98765 43210"),
        ("Steuer-ID ist §", "12 345 678 901"),
        ("请联系§", "13800138000"),
        ("Meu CPF é §", "529.982.247-25"),
        ("Aadhaar: §", "2341 2341 2346"),
        ("mi DNI es § y vivo aquí", "12345678Z"),
        ("My passport number is §.", "C03005988"),
        ("numéro de sécurité sociale : §", "1 84 03 75 116 001 42"),
        ("паспорт §", "4510 123456"),
        ("주민등록번호는 §입니다", "840312-1234567"),
        ("My date of birth is §.", "March 12, 1984"),
        ("DOB: §, member since 2019", "12/03/1984"),
        ("§ is your verification code", "482913"),
        ("Last name: §\nCity: Leeds", "van der Berg"),
        ("Customer(first_name='§', tier='gold')", "Margaret"),
        ("Shipping address: §\nTotal: 5", "14 Harewood Terrace, Leeds"),
        ("id,name,dob\n7,§,", "Margaret Okafor"),
        ("<LastName>§</LastName>", "Okafor"),
        ({"last_name": "§", "city": "Leeds"}, "O'Brien"),
        ({"dateOfBirth": "§"}, "1984-03-12"),
        ({"street_address": "§"}, "14 Harewood Terrace"),
        ({"passport": {"number": "§", "expires": "2031-01-02"}}, "C03005988"),
        ({"customer": {"name": "§", "tier": "Gold Plus"}}, "Margaret Okafor"),
        ({"billing_address": {"line1": "§", "country": "GB"}}, "14 Harewood Terrace"),
    ],
    ids=str,
)
def test_personal_data_goes_and_nothing_else(redactor, place, value):
    assert marked(redactor, filled(place, value)) == place


@pytest.mark.parametrize("passphrase", ["a,long,1", "put tea 4ward", "spare key 12", "ssm+x;1"])
@pytest.mark.parametrize("place", ["passwords:\n  ana: '§'", "API_PASSWORD='§'", 'user,password\nana,"§"'])
def test_a_quoted_passphrase_goes_whole(redactor, place, passphrase):
    assert marked(redactor, place.replace("§", passphrase)) == place


@pytest.mark.parametrize(
    "place", ["[client]\npassword=§\nport=1", '- "MAIL_PASSWORD=§"', "my password is §."]
)
def test_a_passphrase_without_quotes_goes_whole(redactor, place):
    assert marked(redactor, place.replace("§", "purple monkey lamp")) == place


def test_a_plain_name_goes_only_beside_a_personal_field(redactor):
    assert marked(redactor, "Name: Ana Souza\nDOB: 12 Mar 1984") == "Name: §\nDOB: §"
    assert (
        marked(redactor, "Name: Blue Bottle\nOpened: 12 Mar 1984") == "Name: Blue Bottle\nOpened: 12 Mar 1984"
    )


def forms_of_a_key():
    key = secrets.private_key(Random(3))
    lines = key.splitlines()
    numbered = "".join(f"{number:6}\t{line}\n" for number, line in enumerate(lines[:4], 1))
    yield from (lines, [{"line": line} for line in lines], numbered, "\n".join(lines[1:]))
    yield from (
        "".join(f"{mark}{line}\n" for line in lines[:4])
        for mark in ("+", "-", "# ", "key.pem:1:", "web-1  | ")
    )
    yield from (repr(lines[:4]), " +\n".join(f'"{line}\\n"' for line in lines[:4]))


@pytest.mark.parametrize("content", list(forms_of_a_key()), ids=lambda _: "")
def test_no_line_of_a_private_key_stays(redactor, content):
    assert not re.search(r"[A-Za-z\d+/]{30}", json.dumps(marked(redactor, content)))


def test_a_private_key_in_base64_goes_and_a_certificate_stays(redactor):
    key = secrets.private_key(Random(3))
    assert marked(redactor, "tls: " + base64.b64encode(key.encode()).decode()) == "tls: §"
    certificate = base64.b64encode(re.sub(r"\w* ?PRIVATE KEY", "CERTIFICATE", key).encode()).decode()
    assert marked(redactor, certificate) == certificate


@pytest.mark.parametrize(
    "content",
    [
        {"size": 13476839424, "id": 18234567890, "Smartphone": "7731640952", "Kettle": "15520917364"},
        {"ean": "4006381333931", "created": 1735689600123, "snowflake": "4111111111111111003"},
        "-rw-r--r-- 1 ana ana 13476839424 Jan 2 model.bin\n15720318185\t/data",
        "https://ci.example/runs/18234567890 and +12345678901234 in a diff",
        {"jsonwebtoken": "^9.0.2", "next-auth": "4.24.5", "cookie": "~0.6.0", "generate-password": "^1.7.1"},
        "npm i my-app@1.0.0-beta.rc passport@0.7.0 && pip install secrets==1.0.2",
        "save({ name, password: hashedPassword });\nlogin(user=u, password=pw)",
        "interface A {\n  password: string;\n  token?: Token;\n  apiKey: Option<String>,\n}",
        "password = models.CharField(max_length=128)\ntoken = tokens[0]\nsecret = sys.argv[1]",
        "const token = await getToken();\nself.password = new_value",
        "first_name: str\nlast_name = Column(Text)",
        'fields = ("password", "email")\nuser.get("token", "")\nlogin(request, user)',
        "def login(user,\n          password,\n          remember):\n    pass\n",
        "example.com/token v0.0.0-20240101120000-1a2b3c4d5e6f\n--- PASS: TestA/bad_password (0.01s)",
        {"argv": ["autossh", "ana@db.example.com", "uptime"]},
        "docker run -u ana -p 8080:80 web",
        "y = x@self.weight + q@k.transpose(-2, -1)",
        "PASS: Totals\n--- PASS: TestLogin2 (0.00s)\nPASS src/auth.test.ts\nFirst pass: `a='b'`",
        "ssh -i key.pem deploy@web1.example.com && scp a.txt ana@db.example.com:/tmp",
        "secretName: db-credentials\nexistingSecret: pg-auth\nsecretKeyRef:\n  name: db\n  key: password",
        "secrets:\n  - db_password\npassword: ${{ secrets.DB_PASSWORD }}\nDB_PASSWORD_FILE=/run/secrets/db",
        {"secret": "prod/db/main", "api_key_env": "OPENAI_API_KEY", "password": "op://vault/db/password"},
        "password = var.db_password\nPASSWORD_MIN_LENGTH=12\nTOKEN_URL=https://a.example/oauth2/token",
        {
            "password": ["This field is required."],
            "labels": {"password": "Mot de passe", "last_name": "Last name"},
        },
        "Password: must have 8 characters. The password is hashed with argon2id, not SHA256.",
        "Your password expires in 90 days; see ticket INC-20391. Das Passwort ist abgelaufen.",
        "usage: db --password PASSWORD --token <token>\nmysql -u root -p shop\nmkdir -p a1b2c3d4",
        "The phone costs 1299 and its IMEI is 490154203237518. Pin numpy to 1.26. Call me at 10:30.",
        {"name": "Blue Bottle Coffee", "address": "66 Mint St", "zip": "94103", "ip_address": "10.0.0.1"},
        "Patti Page was born on November 8, 1927. Juliet Hulme's given name is Anne.",
        "https://news.example/view.php?key=20251219025129726 ('auth', '0001_initial')",
        'pem.replace("-----BEGIN PRIVATE ' + 'KEY-----", "").replace("-----END PRIVATE ' + 'KEY-----", "")',
        "| column | type |\n|---|---|\n| password | varchar(255) |\n| last_name | text |",
        {"session_id": "a8F3kQ9zL2mX7pW4", "public_key": "a8F3kQ9zL2mX7pW4", "token": "Ethereum"},
    ],
    ids=str,
)
def test_harmless_content_stays_whole(redactor, content):
    assert marked(redactor, content) == content


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ({"Env": ["PATH=/bin", "DB_PASSWORD=§"]}, "otter pond 7"),
        ("jwt.sign(claims, '§', { algorithm: 'HS256' })", "keep-it-quiet"),
        ('mqtt.username_pw_set("hub", "§")', "thermostat"),
        ('resource "azurerm_key_vault_secret" "db" {\n  name = "db"\n  value = "§"\n}', "Tr0ub4dor"),
        ("<password><![CDATA[§]]></password>", "a<b>&9c"),
        ("cy.get('input[name=password]').type('§')", "Tr0ub4dor"),
        ("   id last_name  age\n0  11 §   31\n", "van Dijke"),
        ("smbclient //files/a -U 'ana%§'", "Tr0ub4dor"),
        ("mosquitto_pub -u hub -P § -t a", "gr8/wall"),
        ("snowsql -a acme -P § -q go", "Tr0ub4dor"),
        ("az keyvault secret set --name db --value §", "Tr0ub4dor"),
        ("echo -n '§' | docker secret create db -", "Tr0ub4dor"),
        ("root:§@tcp(db:3306)/shop jdbc:oracle:thin:scott/§@db:1521", "Tr0ub4dor"),
        ("xfreerdp /v:desk /u:ana /p:§", "Tr0ub4dor"),
        ("curl --user 'ana:§' localhost", "two w0rds"),
        ("$ cat /etc/rsyncd.secrets\n# users\nana:§\nbo:§\n$ ls", "Tr0ub4dor"),
        ('$ cat userlist.txt\n"ana" "§"', "Tr0ub4dor"),
        ("mudei a senha para § ontem", "abacaxi77x"),
        ("probé con la contraseña § ayer", "girasol_81"),
        ("আমার মোবাইল নম্বর §", "01811-223344"),
        ("Tel § 2019. 3. 14.", "02 555 0134"),
        ("전화 (§ 바로", "031-555-0134"),
        ("saved §.csv, §.json and §-2024.pdf", "ana@example.com"),
    ],
    ids=str,
)
def test_a_value_goes_whole_from_a_place_that_sets_its_bounds(redactor, place, value):
    assert marked(redactor, filled(place, value)) == place


@pytest.mark.parametrize(
    "content",
    [
        "implementation 'io.acme:acme-jwt:1.2.0'\ndeploy --set-secrets=DB_PASS=db-pass:latest",
        "c := Config{Password: *passwordFlag}\nval secret: CharArray by lazy { load() }",
        "gram = A.T@A.values\napi_key: os.environ/OPENAI_API_KEY",
        "git push apps@paas.example.com:shop main\nssh \\\n  -A \\\n  ci@build.example.com",
        "$ cat /etc/passwd\nroot:x:0:0:root:/root:/bin/bash\nsshd:x:101:65534::/run/sshd:/usr/sbin/nologin",
        "$ cat tokens.py\nimport base64\nfrom hashlib import blake2b\n",
        "jwt.decode(token, key, 'HS256') logo@2x.min.png",
        "mkdir -p Build2024x && run -p 8080:80 -P my-project-12",
        "head token_counts.txt\nclaude3x,555\nthe password field_01 is empty",
        "send_mail('Hi', 'from@example.com', ['to@example.com'])",
        "cat passwd\n" + "a:" * 300 + "(",
    ],
)
def test_coordinates_types_and_remotes_stay_whole(redactor, content):
    assert marked(redactor, content) == content


def test_a_text_that_was_clean_loses_a_value_that_its_run_learns_later(redactor):
    run, texts = redactor.in_run("learns later"), ["Dear Ms O'Neill", "Dear Ms O&#39;Neill"]
    assert list(map(run.text, texts)) == texts
    run.value({"last_name": "O'Neill"})
    assert not any("Neill" in run.text(text) for text in texts)


CODE_WITH_AN_ADDRESS = [
    "from shop import users\n\nusers.create('§')",
    'import { send } from "./mail";\nsend({ to: "§" });',
    'func TestSend(t *testing.T) {\n\tgot := Parse("<§>")',
    "+def test_sign_up(client):\n+    assert client.post(email='§').ok",
    "It fails on `imap:inbox/§` too.",
]


@pytest.mark.parametrize("code", CODE_WITH_AN_ADDRESS)
def test_an_address_in_code_stays_only_if_it_can_be_nobodys(redactor, code):
    for example in ("ana@example.com", "ana@mail.example.org", "ana@shop.test"):
        assert redactor.text(code.replace("§", example)) == code.replace("§", example)
    for real in ("ana@gmail.com", "ana@example.com.br", "ana@counterexample.com"):
        assert PSEUDONYM.sub("§", redactor.text(code.replace("§", real))) == code


@pytest.mark.parametrize(
    "text", ["Write to §.", "Write to `§`.", '{"email": "§"}', "import the list from 'crm' for \"§\" today"]
)
def test_an_example_address_outside_code_goes_as_a_real_one_would(redactor, text):
    for address in ("ana@example.com", "pat@example.com", "password@example.com"):
        assert PSEUDONYM.sub("§", redactor.text(text.replace("§", address))) == text


def test_json_loses_the_same_values_with_and_without_the_quick_look(redactor, redactor_with):
    walking = redactor_with(detectors=(lambda text: (),))  # a detector must be shown every string
    random = Random(17)
    phrases = [phrase for listed in vocabulary.NAMES.values() for phrase in listed.split(", ")]
    around = "name value text data kind type rows columns label env command address line1 user first"
    values = [*PASSWORDS, "fzHbVKgzrG/AbDJhKfpjfHSZ9RNg3sg15hLx", "Marta Lopez", "12 Elm Street", "Secret"]

    def name():
        if random.random() < 0.5:
            return random.choice(around.split())
        phrase = random.choice(random.choice([phrases, ["key", "token", "tokens", "auth", "pass"]]))
        words = f"{random.choice(['', 'my'])} {phrase} {random.choice(['', '1', 'eu', 'value'])}".split()
        spelled = random.choice([words, map(str.title, words), map(str.upper, words)])
        return random.choice(["_", "-", " ", ".", ""]).join(spelled)

    def value(depth):
        match random.randrange(4 if depth else 2):
            case 0:
                return name()
            case 1:
                return random.choice(values)
            case 2:
                return [value(depth - 1) for _ in range(random.randint(1, 3))]
        return {name(): value(depth - 1) for _ in range(random.randint(1, 2))}

    samples = [value(2) for _ in range(3000)]
    walked = [walking.value(sample) for sample in samples]
    assert sum(one != other for one, other in zip(samples, walked, strict=True)) > 150
    assert [redactor.value(sample) for sample in samples] == walked
