"""A CA for the tests, and server certificates that are right and wrong in known ways."""

import datetime
import ipaddress

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

import makers

PEM = serialization.Encoding.PEM
SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=True, content_commitment=False, key_encipherment=False,
    data_encipherment=False, key_agreement=False, key_cert_sign=True, crl_sign=True,
    encipher_only=False, decipher_only=False)
NAMES = ["*.example.test", "*.deep.example.test", "host.bailey.internal"]
# The hosts of the model presets. In a world they lead to its mock.
MODEL_HOSTS = ["api.anthropic.com", "api.openai.com", "generativelanguage.googleapis.com",
               "api.mistral.ai", "openrouter.ai"]


def issue(subject, issuer=None, names=(), days=(-1, 30), addresses=("127.0.0.1",)):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, subject)])
    issuer_key, issuer_name = (issuer[0], issuer[1].subject) if issuer else (key, name)
    now = datetime.datetime.now(datetime.timezone.utc)
    builder = (
        x509.CertificateBuilder(issuer_name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now + datetime.timedelta(days[0]))
        .not_valid_after(now + datetime.timedelta(days[1]))
        .add_extension(x509.BasicConstraints(not names, None), True)
        # Strict clients, such as Python 3.13, want these two and a CA's key usage.
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()),
                       False)
    )
    if names:
        alternatives = [x509.DNSName(name) for name in names]
        alternatives += [x509.IPAddress(ipaddress.ip_address(each)) for each in addresses]
        builder = builder.add_extension(x509.SubjectAlternativeName(alternatives), False)
    else:
        builder = builder.add_extension(SIGNS_CERTIFICATES, True)
    return key, builder.sign(issuer_key, hashes.SHA256())


def key_text(key):
    return key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def write_all(folder):
    """Writes ca.pem, and for each name below a .pem file with a key and its certificate."""
    authority = issue("test CA")
    middle = issue("test intermediate", authority)
    (folder / "ca.pem").write_bytes(authority[1].public_bytes(PEM))
    for file, (key, certificate) in {
        "good": issue("good", middle, NAMES + MODEL_HOSTS),
        "makers": issue("makers", authority, makers.HOSTS),
        "wrong": issue("wrong", authority, ["elsewhere.test"]),
        "expired": issue("expired", authority, NAMES, days=(-30, -1)),
        "stranger": issue("stranger", issue("test CA"), NAMES),
    }.items():
        chain = certificate.public_bytes(PEM) + middle[1].public_bytes(PEM) * (file == "good")
        (folder / f"{file}.pem").write_bytes(key_text(key) + chain)
