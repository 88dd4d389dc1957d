//! Whom a client trusts, and who it says that it is.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use concord_text::text_file;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore,
    SignatureScheme,
};

use crate::Error;
use crate::network::Endpoint;

/// Settings for `https://` and `rediss://`. Files are in PEM.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TlsOptions {
    /// The certificates to trust, in place of the system's.
    pub authorities: Option<PathBuf>,
    /// The client's own certificate.
    pub certificate: Option<PathBuf>,
    /// Its key, unless that is in the same file.
    pub key: Option<PathBuf>,
    /// Whether any server's certificate is accepted.
    pub is_insecure: bool,
}

pub(super) struct Tls {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

impl Tls {
    pub(super) fn new(options: &TlsOptions, endpoint: &Endpoint) -> Result<Self, Error> {
        #[allow(
            deprecated,
            reason = "only AWS-LC has post-quantum key exchange, and that takes minutes to build"
        )]
        let provider = ring::default_provider();
        let trusted = match &options.authorities {
            Some(path) => read_certificates(path)?,
            None if options.is_insecure => Vec::new(),
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Verifier { roots, trusted, algorithms, is_insecure: options.is_insecure };
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .expect("the provider supports them")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &options.certificate {
            Some(path) => {
                let key_path = options.key.as_ref().unwrap_or(path);
                let key = PrivateKeyDer::from_pem_slice(text_file::read(key_path)?.as_bytes())
                    .map_err(|_| {
                        Error::in_file(
                            key_path,
                            None,
                            "it has no unencrypted private key in PEM: give one with --key",
                        )
                    })?;
                let config = builder.with_client_auth_cert(read_certificates(path)?, key);
                config.map_err(|why| {
                    Error::in_file(path, None, format!("it cannot be used with that key: {why}"))
                })?
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols.extend(endpoint.is_http().then(|| b"http/1.1".to_vec()));
        let name = ServerName::try_from(endpoint.host())
            .map_err(|_| endpoint.fault("has a name that TLS does not allow"))?;
        Ok(Self { config: config.into(), name })
    }

    pub(super) fn session(&self) -> Result<ClientConnection, rustls::Error> {
        ClientConnection::new(self.config.clone(), self.name.clone())
    }
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let certificates: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(text_file::read(path)?.as_bytes()).collect();
    let certificates = certificates.ok().filter(|certificates| !certificates.is_empty());
    certificates.ok_or_else(|| Error::in_file(path, None, "it has no whole certificate in PEM"))
}

/// What the server did, as the rest of a sentence.
pub(in crate::network) fn describe(why: &rustls::Error) -> String {
    match why {
        rustls::Error::InvalidCertificate(
            CertificateError::UnknownIssuer | CertificateError::Other(_),
        ) => "has a certificate that is not trusted: pass --cacert FILE, or --insecure".to_owned(),
        rustls::Error::InvalidCertificate(problem) => {
            format!(
                "has a certificate that is not valid ({problem}): to accept it, pass --insecure"
            )
        }
        rustls::Error::InvalidMessage(_) => {
            format!("does not speak TLS ({why}): try the scheme without its `s`")
        }
        rustls::Error::AlertReceived(rustls::AlertDescription::CertificateRequired) => {
            "asks for a client's certificate: pass --cert and --key".to_owned()
        }
        _ => format!("failed in TLS: {why}"),
    }
}

/// The usual checks, except that a trusted certificate may also be the server's own. `openssl req -x509` marks such a
/// certificate as an authority's, and rustls alone would refuse that.
#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    trusted: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
    is_insecure: bool,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if !self.is_insecure {
            let parsed = ParsedCertificate::try_from(certificate)?;
            match verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                self.algorithms.all,
            ) {
                // Its dates have been checked by then.
                Err(rustls::Error::InvalidCertificate(CertificateError::Other(why)))
                    if matches!(why.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
                        && self.trusted.contains(certificate) => {}
                result => result?,
            }
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        // Checking would refuse a certificate of X.509's first version, which test servers often have.
        if self.is_insecure {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.is_insecure {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
