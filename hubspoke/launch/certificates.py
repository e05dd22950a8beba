"""The broker's certificate, when the user has none.

Clients trust an authority and not the certificate, so a broker's address can change and their credentials stay good.
"""

import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from hubspoke.launch.addresses import HostPort
from hubspoke_bus.errors import ConfigError

LIFETIME = timedelta(days=20 * 365)
AUTHORITY = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Hubspoke authority")])
BROKER = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Hubspoke broker")])
PEM = serialization.Encoding.PEM


def new_authority() -> tuple[str, str]:
    """Its certificate and its key, as PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    draft = (
        _draft(AUTHORITY, key)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates, critical=True)
    )
    return draft.sign(key, hashes.SHA256()).public_bytes(PEM).decode(), _pem(key).decode()


def issue(authority_key: str, addresses: list[HostPort]) -> bytes:
    """A certificate and its key in one PEM. A node shows it as a client too, when it dials another."""
    signer = serialization.load_pem_private_key(authority_key.encode(), None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    key = ec.generate_private_key(ec.SECP256R1())
    names = [x509.IPAddress(one.ip) if one.ip else x509.DNSName(one.host.encode("idna").decode()) for one in addresses]
    uses = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
    draft = (
        _draft(BROKER, key)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(uses, critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
    return draft.sign(signer, hashes.SHA256()).public_bytes(PEM) + _pem(key)


def trust_for(certificate: Path, key: Path, authority: Path | None) -> str:
    """Checks the user's own files. Returns the PEM that clients must trust, or nothing for the system's authorities."""
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
        chain = x509.load_pem_x509_certificates((authority or certificate).read_bytes())
    except (OSError, ValueError) as error:
        files = ", ".join(map(str, filter(None, (certificate, key, authority))))
        raise ConfigError(
            f"[broker] cannot use {files}: {error}. They must be PEM files, and the key must have no password."
        ) from None
    return "".join(one.public_bytes(PEM).decode() for one in chain if authority or one.issuer == one.subject)


def _draft(subject: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    start = datetime.now(UTC) - timedelta(days=1)  # other hosts' clocks may be behind
    draft = x509.CertificateBuilder(
        AUTHORITY, subject, key.public_key(), x509.random_serial_number(), start, start + LIFETIME
    )
    return draft.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
