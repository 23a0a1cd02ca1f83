"""The words that name sensitive values, in the languages that customers most often write.

Phrases are matched word by word, in any case, with or without accents and however their words are joined.
"""

from __future__ import annotations

from typing import Literal

Category = Literal[
    "secret",
    "maybe_secret",  # the name has everyday meanings too, so the value must look like a password
    "generated_secret",  # the name says little, so the value must look generated
    "cookie",
    "pin",
    "private_key",
    "phone",
    "card",
    "iban",
    "ssn",
    "cn_id",
    "id_number",
    "bank_account",
    "birth_date",
    "person_name",
    "maybe_name",  # the value must look like a full name
    "street_address",
    "maybe_address",  # the value must look like a postal address
    "postcode",
]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _each(first: str, second: str) -> str:
    return ", ".join(f"{one} {other}" for one in first.split() for other in second.split())


_KEY_PURPOSES = (
    "api access secret private signing encryption master license licence account subscription app auth hmac "
    "preshared shared client"
)
_PEOPLE = (
    "customer patient passenger guest employee recipient beneficiary applicant contact holder cardholder "
    "student traveler traveller buyer tenant candidate insured person billing shipping"
)
PEOPLE = _words(f"{_PEOPLE} user member profile")
"""Keys whose value describes a person, so that a plain `name` or `address` in it is theirs."""

NAMES: dict[Category, str] = {
    "secret": (
        "password, passwd, pass phrase, pass code, secret, pwd, pw, psk, secret key base, secret string, "
        "requirepass, snmp server community, masterauth, storepass, keypass, sshpass, bindpw, rootpw, "
        "client key data, seed phrase, recovery phrase, mnemonic, security answer, recovery code, "
        f"backup code, {_each(_KEY_PURPOSES, 'key')}, "
        f"{_each('access refresh auth api bearer session security', 'token')}, "
        f"{_each('db sql mysql redis smtp mail ftp ssh admin root user become', 'pass')}, passwort, "
        "kennwort, mot de passe, mdp, contraseña, senha, palavra passe, wachtwoord, hasło, şifre, şifrem, "
        "parolam, kata sandi, mật khẩu, lösenord, mi clave, la clave, parola d ordine, пароль, пароля, "
        "паролем, パスワード, 비밀번호, 비번, 密码, 密碼, 口令, 密钥, 秘钥, 私钥, पासवर्ड, كلمة المرور, "
        "كلمة السر, كلمة مرور, รหัสผ่าน, پاس ورڈ, পাসওয়ার্ড, পাসওয়ার্ড"
    ),
    "maybe_secret": (
        "token, csrftoken, authorization, credential, creds, auth, pass, clave, parola, phpsessid, "
        "jsessionid, x amz signature, токен, 令牌, トークン, 토큰"
    ),
    "generated_secret": "key, salt, pepper, pat",
    "cookie": "cookie",
    "pin": (
        "pin, cvv, cvc, otp, pin code, security code, verification code, one time code, 2 fa code, "
        "mfa code, access code, geheimzahl, código de verificación, пин, 验证码, 暗証番号, 認証コード, "
        "인증번호"
    ),
    "phone": (
        "phone, telephone, cellphone, mobile, mob, cell, tel, fax, landline, whats app, msisdn, my number, "
        f"{_each('contact callback', 'number no')}, "
        f"{_each('call text reach contact ring', 'me us him her them')}, telefon, telefonnummer, rufnummer, "
        "handy, handynummer, mobil, mobilnummer, meine nummer, erreichbar, erreichen, téléphone, tél, "
        "portable, mon numéro, appelez, rappeler, joindre, joignable, teléfono, móvil, celular, mi número, "
        "llámame, llámeme, llamarme, ligar, appeler, cel, meu zap, mera number, bel me, hubungi, कॉल, ph, "
        "telefone, telemóvel, meu número, ligue, cellulare, mio numero, chiamami, telefoon, telefoonnummer, "
        "telefonu, numaram, telepon, nomor hp, điện thoại, телефон, телефона, телефону, тел, мобильный, "
        "мой номер, звоните, позвоните, перезвоните, 电话, 電話, 手机, 手機, 联系方式, 携帯, 連絡先, 전화, "
        "휴대폰, 핸드폰, 연락처, फ़ोन, फोन, मोबाइल, मेरा नंबर, هاتف, جوال, رقمي, "
        "موبايل, اتصل, واتساب, موبائل, فون نمبر, মোবাইল, ফোন, márcame, márqueme, contáctame, me liga"
    ),
    "card": (
        f"{_each('credit debit', 'card')}, {_each('card cc', 'number num no')}, kartennummer, kreditkarte, "
        "numéro de carte, tarjeta, cartão, номер карты, 卡号, カード番号, 카드번호"
    ),
    "iban": "iban",
    "ssn": "ssn, social security",
    "cn_id": "身份证, 身份證",
    "id_number": (
        f"passport, {_each('passport national tax taxpayer government citizen voter', 'id')}, id card, "
        f"{_each('id identity tax nhs medicare licence license sin pan', 'number')}, identity card, "
        f"{_each('driver drivers driving', 'license licence')}, driver s license, driver s licence, "
        "national insurance, ni number, social insurance, medical record number, mrn, nino, itin, tfn, "
        "nric, emirates id, aadhaar, aadhar, pan card, pan no, my pan, my sin, cpf, rg, cnh, dni, nie, nif, "
        "curp, rut, cédula, pasaporte, passaporte, passaporto, passeport, reisepass, reisepassnummer, "
        "passnummer, personalausweis, ausweisnummer, personalausweisnummer, steuer id, steuernummer, "
        "steueridentifikationsnummer, sozialversicherungsnummer, sécurité sociale, numéro de sécu, nir, "
        "seguridad social, codice fiscale, bsn, pesel, personnummer, kimlik, nik, cccd, паспорт, паспорта, "
        "снилс, инн, 护照, 護照, マイナンバー, 個人番号, パスポート, 旅券番号, 免許証番号, 주민등록번호, "
        "주민번호, 여권, आधार, पासपोर्ट, الهوية, هويتي, جواز, الرقم القومي, "
        "identifikationsnummer, nid, cnic, شناختی کارڈ, পরিচয়পত্র, পরিচয়পত্র, পাসপোর্ট"
    ),
    "bank_account": (
        f"bank account, {_each('account acct', 'number no')}, kontonummer, numéro de compte, "
        "número de cuenta, clabe, 口座番号, 계좌번호"
    ),
    "birth_date": (
        "date of birth, birth date, birth day, dob, i was born, geburtsdatum, geboren am, "
        "date de naissance, fecha de nacimiento, data de nascimento, data di nascita, geboortedatum, "
        "дата рождения, 出生日期, 生日, 生年月日, 생년월일, जन्म तिथि, تاريخ الميلاد"
    ),
    "person_name": (
        f"{_each('first last given family middle maiden', 'name')}, surname, forename, fname, lname, "
        "name on card, vorname, nachname, familienname, prénom, nom de famille, apellido, sobrenome, "
        "cognome, achternaam, voornaam, фамилия, отчество, фио, 姓名, 氏名, 성명"
    ),
    "maybe_name": (
        f"{_each(f'full legal real {_PEOPLE}', 'name')}, cardholder, card holder, account holder, "
        "nombre completo, nome completo, nom complet"
    ),
    "street_address": "street, street address, address line, addr line, address 1, address 2, straße",
    "maybe_address": (
        f"{_each(f'home mailing postal delivery residential {_PEOPLE}', 'address')}, anschrift, "
        "lieferadresse, domicilio, endereço, 住址, 收货地址, 住所"
    ),
}

IN_A_PERSON: dict[str, Category] = {
    **dict.fromkeys(_words("name displayname nombre nome nom"), "maybe_name"),
    **dict.fromkeys(_words("address addr adresse direccion line1 line2"), "maybe_address"),
    **dict.fromkeys(_words("zip zipcode postcode postalcode plz cep"), "postcode"),
}
"""Keys that are personal only where the object around them describes a person."""

GLUED = ("password", "passwd", "passwort", "passphrase", "secret", "apikey", "secretkey", "authtoken")
"""These count at the end of a longer word, as in `PGPASSWORD`."""

QUALIFIERS = _words(
    "number numbers num no nr value values val hash confirm confirmation old new current plain plaintext "
    "raw prod production live dev test staging stage qa local ci readonly ro rw admin primary secondary "
    "backup home work office mobile phone e line v b base enc encrypted encoded card key data"
)
"""Words after a name that leave its meaning as it is."""

ABOUT = _words(
    "name names id ids uid uuid file filename path dir url uri endpoint host port arn ref reference from "
    "type kind length len size count limit min max minimum maximum budget usage used policy rule rules "
    "regex pattern format hint label title description placeholder prompt message msg error errors help "
    "field input form button page link reset expiry expires expiration expired ttl timeout lifetime age "
    "days seconds at date time changed updated created enabled disabled required status state strength "
    "algorithm alg hasher hashers hashing encoder validator validators validation manager store provider "
    "backend method mode scheme scope scopes header prefix param env var variable version rotation region "
    "user username domain issuer audience class service source location symbol address fingerprint enum "
    "selector last py js ts tsx jsx go rs rb java php c h cpp cs json yaml yml toml txt md html css sh tf"
)
"""Words after a name which say that the value is about the secret, and is not the secret."""

NEGATIONS = _words("i has is use uses need needs require requires show hide forgot existing min max num no")
"""Words that open the name of a flag or a count."""

NOT_CREDENTIALS = _words(
    "page paging pagination next prev previous continuation continue cursor sync resume idempotency request "
    "cancel cancellation bos eos pad unk sep cls mask stop start end first second last per input output "
    "design primary foreign sort partition cache public pub publishable site object s routing project row "
    "issue dedup lookup unique hash range group shard boarding day render host ssh method function type"
)
"""Words before `token`, `key` or `pass` that give it another meaning."""

REFERENCES = _words(
    "id ids uid pk order orders ord invoice inv tracking ticket transaction txn booking reservation "
    "shipment serial sku isbn ean upc gtin barcode imei iccid timestamp ts epoch time at ms ns us span "
    "trace run job build size bytes length count total sum offset seed nonce hash checksum version ref "
    "reference part model item product case price amount balance population views commande pedido "
    "bestellung bestellnummer заказ заказа"
)
"""Words that mark the number after them as an order number, a size or the like."""

LINKS = _words(
    "is was to be now as it's its still reads ist lautet war auf est c'est es era sería é è e para por to "
    "jest adalah saya là är это на هي هو - – — = -> => →"
)
"""Words that tie a name to its value in a sentence."""

TYPES = _words("array string str bytes buffer list map type ref")
"""Words that end the name of a type."""

EVERYDAY = _words(
    "a an and any are at be blank can cannot characters do does empty enter expired for from here if in "
    "incorrect invalid is it least mandatory match minimum missing must new no not of ok on optional or "
    "please required reset safe same secure see set short should strong that the this to too unchanged "
    "unknown unset use valid was we weak what when will with wrong yes you your await lambda function async "
    "typeof yield str string text int number bool boolean bytes varchar secretstr object enabled disabled "
    "failed passed inherit buffer include omit latest ist nicht ein ihr est pas votre es su tu"
)
"""Words of messages and of code, which nobody has for a password."""
