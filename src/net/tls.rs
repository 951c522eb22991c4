//! Whom the client trusts, and how the server proves itself.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::Error::InvalidCertificate;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::formats::text_file::read_text;

pub const HTTP2: &[u8] = b"h2";
pub const HTTP1: &[u8] = b"http/1.1";
const MOST_PEM_BYTES: u64 = 16 << 20;

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds in seconds with nothing installed")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn read_pem(path: &Path) -> anyhow::Result<String> {
    read_text(path, MOST_PEM_BYTES).map_err(|why| anyhow!("{} {why}", path.display()))
}

/// A PEM file's certificates, without the private key that may stand beside them.
#[derive(Clone, Debug)]
pub struct Certificates(Vec<CertificateDer<'static>>);

impl Certificates {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let certificates: Vec<_> = CertificateDer::pem_slice_iter(read_pem(path)?.as_bytes()).flatten().collect();
        ensure!(!certificates.is_empty(), "{} holds no certificate in PEM form", path.display());
        Ok(Self(certificates))
    }

    pub fn to_pem(&self) -> String {
        let blocks: Vec<_> = self.0.iter().map(|der| pem::Pem::new("CERTIFICATE", der.to_vec())).collect();
        pem::encode_many_config(&blocks, pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF))
    }
}

fn roots(certificates: impl IntoIterator<Item = CertificateDer<'static>>) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    roots
}

/// Trusts the certificates in `ca`, or else the system's. `protocols` are offered in order.
pub fn connector(ca: Option<&Certificates>, protocols: &[&[u8]]) -> anyhow::Result<TlsConnector> {
    let given = ca.map_or(Vec::new(), |ca| ca.0.clone());
    let roots = match ca {
        Some(_) => roots(given.iter().filter(|certificate| is_authority(certificate)).cloned()),
        None => roots(rustls_native_certs::load_native_certs().certs),
    };
    ensure!(ca.is_some() || !roots.is_empty(), "this machine has no root certificates; pass --ca");
    let algorithms = provider().signature_verification_algorithms;
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { roots, given, algorithms }))
        .with_no_client_auth();
    config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
    Ok(Arc::new(config).into())
}

/// rustls lets any root vouch for others, even one that says that it is no authority. It reads that mark only in
/// a server's certificate, and gives `Other` for an authority's. Version 1 has no marks, and is one if self-signed.
fn is_authority(certificate: &CertificateDer<'_>) -> bool {
    let Ok(parsed) = ParsedCertificate::try_from(certificate) else {
        return memchr::memmem::find_iter(certificate, &subject(certificate)).count() > 1;
    };
    let as_server =
        verify_server_cert_signed_by_trust_anchor(&parsed, &RootCertStore::empty(), &[], UnixTime::now(), &[]);
    matches!(as_server, Err(InvalidCertificate(CertificateError::Other(_))))
}

/// In DER.
fn subject(certificate: &CertificateDer<'_>) -> Vec<u8> {
    roots([certificate.clone().into_owned()]).roots.pop().map_or(Vec::new(), |root| root.subject.to_vec())
}

/// `openssl req -subj /CN=NAME` puts the name there alone, and curl accepts that.
fn has_common_name(certificate: &CertificateDer<'_>, name: &ServerName<'_>) -> bool {
    const COMMON_NAME: [u8; 5] = [6, 3, 0x55, 4, 3];
    let name = name.to_str();
    let is_name = |value: &[u8]| matches!(value, [_, length, text @ ..] if usize::from(*length) == name.len() && text.eq_ignore_ascii_case(name.as_bytes()));
    subject(certificate)
        .windows(COMMON_NAME.len() + 2 + name.len())
        .filter_map(|part| part.strip_prefix(&COMMON_NAME))
        .any(is_name)
}

/// The usual checks, but a server may also show the very certificate that the user gave. OpenSSL marks a
/// self-signed one as an authority, and the usual checks let no authority stand for a server.
#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
    given: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let (parsed, is_given) = (ParsedCertificate::try_from(certificate)?, self.given.contains(certificate));
        match verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, chain, now, self.algorithms.all) {
            // The dates are checked before either of these.
            Err(InvalidCertificate(CertificateError::Other(_) | CertificateError::UnknownIssuer)) if is_given => {}
            signed => signed?,
        }
        match verify_server_name(&parsed, name) {
            Err(InvalidCertificate(CertificateError::NotValidForNameContext { presented, .. }))
                if is_given && presented.is_empty() && has_common_name(certificate, name) => {}
            named => named?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn acceptor(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> anyhow::Result<TlsAcceptor> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    config.alpn_protocols = vec![HTTP2.to_vec(), HTTP1.to_vec()];
    Ok(Arc::new(config).into())
}

/// Where a server's certificate comes from.
pub enum ServerTls {
    Off,
    Throwaway,
    Given(TlsAcceptor),
}

/// A server's side of TLS, from the user's PEM files.
pub fn acceptor_from_files(certificate: &Path, key: &Path) -> anyhow::Result<TlsAcceptor> {
    let private = PrivateKeyDer::from_pem_slice(read_pem(key)?.as_bytes()).ok();
    let private = private.with_context(|| format!("cannot read a private key in PEM form from {}", key.display()))?;
    acceptor(Certificates::read(certificate)?.0, private).context("the key does not go with the certificate")
}

/// A certificate authority that lives for one command. Its key is never written down.
pub struct Authority {
    pub acceptor: TlsAcceptor,
    /// What a client must trust.
    pub pem: String,
    pub der: Vec<u8>,
}

impl Authority {
    /// It vouches for `hosts` and for loopback.
    pub fn new(hosts: &[String]) -> anyhow::Result<Self> {
        let mut root = parameters(Vec::new(), "quotabench throwaway CA")?;
        root.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        root.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let root = CertifiedIssuer::self_signed(root, KeyPair::generate()?)?;

        let names = hosts.iter().map(String::as_str).chain(["localhost", "127.0.0.1", "::1"]);
        let mut leaf = parameters(names.map(|host| host.replace(['[', ']'], "")).collect(), "quotabench mock")?;
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python verifies strictly from 3.13 on, and then needs this.
        leaf.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let chain = vec![leaf.signed_by(&key, &root)?.der().clone()];
        let acceptor = acceptor(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        Ok(Self { acceptor, pem: root.pem(), der: root.der().to_vec() })
    }
}

/// Valid from yesterday for a year, since a virtual clock can run weeks ahead. Some verifiers refuse a longer life.
fn parameters(hosts: Vec<String>, name: &str) -> anyhow::Result<CertificateParams> {
    let day = |from_now: i64| -> anyhow::Result<_> {
        let date = jiff::tz::TimeZone::UTC
            .to_datetime(jiff::Timestamp::now().checked_add(jiff::SignedDuration::from_hours(24 * from_now))?);
        Ok(rcgen::date_time_ymd(date.year().into(), date.month() as u8, date.day() as u8))
    };
    let mut parameters = CertificateParams::new(hosts)?;
    (parameters.not_before, parameters.not_after) = (day(-1)?, day(365)?);
    parameters.distinguished_name.push(DnType::CommonName, name);
    Ok(parameters)
}
