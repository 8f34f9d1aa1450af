//! Checks the server's certificate against one file of authorities, and no others.

use std::fmt::Display;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{
    WebPkiServerVerifier, verify_server_cert_signed_by_trust_anchor, verify_server_name,
};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

/// Each string is a file's name, or else PEM text, which the driver also takes.
pub(super) struct Trust {
    pub(super) root: String,
    pub(super) revocations: Option<String>,
    /// The client's certificate and its key.
    pub(super) identity: Option<(String, String)>,
    pub(super) checks_name: bool,
}

impl Trust {
    /// Reads the files as they are at this moment.
    pub(super) async fn config(&self) -> sqlx::Result<ClientConfig> {
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but sqlx shares it")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = self.verifier(&provider).await?;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| sqlx::Error::Tls(error.into()))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let Some((certificate, key)) = &self.identity else {
            return Ok(builder.with_no_client_auth());
        };
        let chain = read(certificate, "client certificate").await?;
        // What was given for the key's file may be the key itself, so it is not shown.
        let bad_key = |fault: &dyn Display| unusable("sslkey", fault);
        let key = load(key).await.map_err(|error| bad_key(&error))?;
        let key = PrivateKeyDer::from_pem_slice(&key)
            .map_err(|_| bad_key(&"it holds no unencrypted PEM key"))?;
        builder.with_client_auth_cert(chain, key).map_err(|error| bad_key(&error))
    }

    /// Where the authorities come from, for a message.
    pub(super) fn source(&self) -> String {
        name(&self.root)
    }

    async fn verifier(&self, provider: &Arc<CryptoProvider>) -> sqlx::Result<Verifier> {
        let mut roots: Vec<CertificateDer<'static>> = read(&self.root, "certificate").await?;
        roots.retain(|root| !is_out_of_date(root));
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        if store.is_empty() {
            return Err(unusable(&self.source(), "it holds no certificate that is valid today"));
        }
        let mut chains =
            WebPkiServerVerifier::builder_with_provider(store.into(), provider.clone());
        if let Some(file) = &self.revocations {
            let lists = read(file, "revocation list").await?;
            chains = chains.with_crls(lists).enforce_revocation_expiration();
            // No certificate may get past the lists.
            roots.clear();
        }
        let chains = chains.build().map_err(|error| unusable("the revocation list", error))?;
        Ok(Verifier { chains, roots, checks_name: self.checks_name })
    }
}

#[derive(Debug)]
struct Verifier {
    chains: Arc<WebPkiServerVerifier>,
    /// The server may show one of these as its own, as when it has signed its own certificate.
    /// rustls alone refuses that.
    roots: Vec<CertificateDer<'static>>,
    checks_name: bool,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        // Either way, the name is the last thing to be checked.
        let verdict = match self.roots.iter().any(|root| root == own) {
            true => verify_server_name(&ParsedCertificate::try_from(own)?, name),
            false => self.chains.verify_server_cert(own, intermediates, name, ocsp, now).map(drop),
        };
        match verdict {
            Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if !self.checks_name => {}
            verdict => verdict?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls12_signature(message, own, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls13_signature(message, own, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}

/// Unlike libpq, rustls does not look at an authority's dates. It does look at those of a server's
/// certificate, before anything else, so the authority is offered as one.
fn is_out_of_date(root: &CertificateDer<'_>) -> bool {
    let verdict = ParsedCertificate::try_from(root).and_then(|root| {
        let (no_roots, now) = (RootCertStore::empty(), UnixTime::now());
        verify_server_cert_signed_by_trust_anchor(&root, &no_roots, &[], now, &[])
    });
    matches!(
        verdict,
        Err(rustls::Error::InvalidCertificate(
            CertificateError::Expired
                | CertificateError::ExpiredContext { .. }
                | CertificateError::NotValidYet
                | CertificateError::NotValidYetContext { .. }
        ))
    )
}

/// All the items of one kind, of which there must be at least one.
async fn read<T: PemObject>(file: &str, kind: &str) -> sqlx::Result<Vec<T>> {
    let text = load(file).await.map_err(|error| unusable(&name(file), error))?;
    match T::pem_slice_iter(&text).collect::<Result<Vec<T>, _>>() {
        Ok(items) if !items.is_empty() => Ok(items),
        _ => Err(unusable(&name(file), format!("it holds no {kind} in PEM form, or a broken one"))),
    }
}

async fn load(file: &str) -> std::io::Result<Vec<u8>> {
    if is_pem(file) { Ok(file.into()) } else { tokio::fs::read(file).await }
}

fn is_pem(file: &str) -> bool {
    file.contains("-----BEGIN")
}

fn name(file: &str) -> String {
    if is_pem(file) { "the PEM text".to_owned() } else { format!("{file:?}") }
}

fn unusable(what: &str, fault: impl Display) -> sqlx::Error {
    sqlx::Error::Tls(format!("cannot use {what}: {fault}").into())
}
