"""The built-in rules that find credentials and personal data.

These kinds are known by their shape alone:

- `api_key`: keys of OpenAI, Anthropic, Google, AWS, Alibaba, Tencent, GitHub, GitLab, Slack, Stripe, Hugging
  Face and about 25 more.
- `jwt` and `private_key`: PEM and PGP keys too when cut short, split into lines or in base64.
- `secret`: bearer and basic credentials, passwords in URLs, password hashes, and an AWS secret after its id.
- `email`, but not `git@host`, an `ssh` host, `x@self.weight` or `logo@2x.png`, nor test data in code at a
  reserved domain such as `example.com`. In a file's name, each piece that may start an address is a
  `mailbox`.
- `phone`: numbers with a `+` code, and the grouped national layouts of about 15 countries.
- `card`, `iban` and `cn_id`, with a valid checksum, and `ssn`.
- `id_number`: the unmistakable national ids of Brazil, Britain, India, Italy, Mexico and South Korea.

Any other value is judged by its name, its place and its look. The name is split into words, so
`DB_PASSWORD_READONLY` counts, while `jsonwebtoken` and `password_file` do not. The words for passwords, phone
numbers and national ids are known in English, Chinese, Spanish, Hindi, Arabic, French, Portuguese, Russian,
German, Japanese, Korean, Bengali and Italian. The place may be a key or an assignment, a default or an
argument in code, a pair of name and value, a table's column, a command's flag, a credential file, or a
sentence. The less certain those are, the better the look must fit: after `password:` a plain word is enough,
and after `token:` it must look like a credential.

Placeholders, references to a secret, code, versions, error messages, UUIDs, hashes, times, prices and page
tokens stay. So does a number after `order`, `id`, `size` or the like. Eleven bare digits are a Chinese mobile
number only alone, in Chinese text, or after a word such as `phone`. A release that is a version number is
never redacted, and a label's author only by these built-in rules.

Personal fields are known by their keys: `person_name` (`first_name`, `customer_name`), `birth_date` (`dob`),
`street_address`, `postcode`, `id_number` (`passport_number`, `tax_id`) and `bank_account`. A plain `name` or
`address` counts only under a key such as `customer`, or beside one of these fields.

Text is decoded first: JSON inside JSON, Unicode and URL escapes, full-width digits, terminal colours, line
numbers and diff marks. Other base64 is not, nor is a value found that is split over two strings. JSON stays
valid and keeps its layout. Time is linear in the length of any input.

These faults remain. A password that only its position gives away is missed in an unknown command or file,
unless it is a strong one after `-p`. A plain word or a short number in a sentence is missed where it could be
the sentence going on. A company's email address and phone number go too. About one in 25 numbers of 16 digits
with no name beside them passes for a card.
"""
