//! Passwords, ACL users and TLS.

use anyhow::{Context, Result};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use winddown_core::Error;
use winddown_redis::RedisStore;
use winddown_testkit::servers::{Folder, Port, Redis};

use crate::load::Load;
use crate::support::{ask, exercise, port, refusal, tell, until_it_says};

#[tokio::test]
async fn a_wrong_or_missing_password_is_named() -> Result<()> {
    let redis = Redis::start(&[])?;
    let url = |login| format!("redis://{login}127.0.0.1:{}", port(&redis));
    for (login, cause) in [
        ("", "needs a password"),
        (":s3cret@", "refused the username or password"),
        ("nobody:s3cret@", "refused the username or password"),
    ] {
        let error = refusal(RedisStore::connect(&url(login)).await, cause)?;
        assert!(matches!(error, Error::Store { .. }), "{error:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_password_may_hold_any_character() -> Result<()> {
    let redis = Redis::start(&[])?;
    tell(&redis, "ACL SETUSER a@b on >s3cret/?#@:%é ~* &* +@all")?;
    let host = format!("127.0.0.1:{}", port(&redis));
    let store = RedisStore::connect(&format!("redis://a%40b:s3cret%2F%3F%23@:%25é@{host}")).await?;
    exercise(&store).await?;
    assert!(!format!("{store:?}").contains("s3cret"));

    let builder = RedisStore::builder(&format!("redis://{host}"));
    exercise(&builder.username("a@b").password("s3cret/?#@:%é").connect().await?).await
}

/// The manual's `ACL SETUSER` command, so that what is tested is what is documented.
pub(crate) fn documented_acl() -> Result<String> {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/redis.md"))?;
    let command = &manual[manual.find("ACL SETUSER").context("the manual has no ACL")?..];
    let command = command.split_once("```").context("the ACL is not in a code block")?.0;
    Ok(command.replace("PASSWORD", "s3cret"))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_documented_acl_is_enough() -> Result<()> {
    let redis = Redis::start(&[])?;
    tell(&redis, &documented_acl()?)?;
    let url = format!("redis://winddown:s3cret@127.0.0.1:{}/2", port(&redis));
    let store = RedisStore::connect(&url).await?;
    exercise(&store).await?;
    Load::start(store).await?.finish().await?;
    assert_eq!(ask::<Vec<redis::Value>>(&redis, "ACL LOG")?, []);
    assert_eq!(ask::<u32>(&redis, "DBSIZE")?, 0, "database 0 was used");
    refusal(RedisStore::connect(&format!("{url}?prefix=other")).await, "permission")?;
    Ok(())
}

#[tokio::test]
async fn a_missing_permission_is_found_before_a_script_can_stop_halfway() -> Result<()> {
    let redis = Redis::start(&[])?;
    let url = format!("redis://winddown:s3cret@127.0.0.1:{}", port(&redis));
    for (rule, cause) in [("-zadd", "ZADD"), ("resetchannels", "SPUBLISH"), ("-evalsha", "evalsha")]
    {
        tell(&redis, &format!("{} {rule}", documented_acl()?))?;
        assert!(matches!(refusal(RedisStore::connect(&url).await, cause)?, Error::Store { .. }));
    }
    Ok(())
}

/// A certificate authority made for one test.
struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// The settings of a server that speaks only TLS, with the files of [`Self::folder`].
    const SETTINGS: &[&str] = &[
        "port 0",
        "tls-port {port}",
        "tls-cert-file certificate.pem",
        "tls-key-file key.pem",
        "tls-ca-cert-file ca.pem",
    ];

    fn new() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "test authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Ok(Self(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?))
    }

    /// A certificate and its key.
    fn issue(&self, name: &str) -> Result<(String, String)> {
        let key = KeyPair::generate()?;
        let certificate = CertificateParams::new([name.to_owned()])?.signed_by(&key, &self.0)?;
        Ok((certificate.pem(), key.serialize_pem()))
    }

    fn folder(&self, name: &str) -> Result<Folder> {
        let (folder, (certificate, key)) = (Folder::new()?, self.issue(name)?);
        folder.write("certificate.pem", certificate)?;
        folder.write("key.pem", key)?;
        folder.write("ca.pem", self.0.pem())?;
        Ok(folder)
    }

    /// A TLS server with a certificate for `name`, and its URL.
    fn server(&self, name: &str, settings: &[&str]) -> Result<(Redis, String)> {
        let redis = Redis::start_in(self.folder(name)?, &[Self::SETTINGS, settings].concat())?;
        let url = redis.url().replace("redis:", "rediss:");
        Ok((redis, url))
    }
}

const NO_CLIENT_CERTIFICATE: &str = "tls-auth-clients no";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn tls_works_with_a_custom_ca_and_no_default_provider() -> Result<()> {
    let authority = Authority::new()?;
    let (redis, url) = authority.server("127.0.0.1", &[NO_CLIENT_CERTIFICATE])?;
    exercise(&RedisStore::builder(&url).ca_pem(authority.0.pem()).connect().await?).await?;

    let file = redis.server().folder().path().join("ca.pem");
    let store = RedisStore::connect(&format!("{url}?ca_file={}", file.display())).await?;
    Load::start(store).await?.finish().await?;
    assert!(rustls::crypto::CryptoProvider::get_default().is_none());
    Ok(())
}

#[tokio::test]
async fn tls_refuses_a_server_that_it_cannot_trust() -> Result<()> {
    let (authority, stranger) = (Authority::new()?, Authority::new()?);
    let (redis, url) = authority.server("other.test", &[NO_CLIENT_CERTIFICATE])?;
    let trusting = |pem: String| RedisStore::builder(&url).ca_pem(pem).connect();
    for error in [
        refusal(trusting(stranger.0.pem()).await, "invalid peer certificate")?,
        refusal(trusting(authority.0.pem()).await, "not valid for name")?,
    ] {
        assert!(matches!(error, Error::Store { .. }));
    }
    refusal(RedisStore::connect(&url).await, "certificate")?;
    refusal(trusting("s3cret".into()).await, "not a PEM certificate")?;
    let missing = redis.server().folder().path().join("missing.pem");
    refusal(
        RedisStore::connect(&format!("{url}?ca_file={}", missing.display())).await,
        "missing.pem",
    )?;
    refusal(RedisStore::connect(&redis.url()).await, "rediss://")?;
    Ok(())
}

#[tokio::test]
async fn tls_presents_a_client_certificate() -> Result<()> {
    let authority = Authority::new()?;
    let (_redis, url) = authority.server("127.0.0.1", &["tls-auth-clients yes"])?;
    let builder = || RedisStore::builder(&url).ca_pem(authority.0.pem());
    refusal(builder().connect().await, "client certificate")?;
    let (certificate, key) = authority.issue("client")?;
    refusal(builder().client_pem(&certificate, "s3cret").connect().await, "not a PEM private key")?;
    exercise(&builder().client_pem(certificate, key).connect().await?).await
}

#[tokio::test]
async fn tls_reaches_a_primary_through_a_sentinel() -> Result<()> {
    let authority = Authority::new()?;
    let (primary, _) = authority.server("127.0.0.1", &[NO_CLIENT_CERTIFICATE])?;
    let monitor = format!("sentinel monitor jobs 127.0.0.1 {} 1", port(&primary));
    let settings = [Authority::SETTINGS, &[NO_CLIENT_CERTIFICATE, "tls-replication yes", &monitor]];
    let sentinel = Redis::start_sentinel(authority.folder("127.0.0.1")?, &settings.concat())?;
    let (password, port) = (Redis::password(), port(&sentinel));
    let url =
        format!("rediss+sentinel://:{password}@127.0.0.1:{port}/jobs?sentinel_password={password}");
    let connect = |url: &str| RedisStore::builder(url).ca_pem(authority.0.pem()).connect();
    let tls = |redis: &Redis, scheme| redis.url().replace("redis:", scheme);
    refusal(connect(&tls(&sentinel, "rediss:")).await, "use rediss+sentinel://")?;
    refusal(connect(&tls(&primary, "rediss+cluster:")).await, "use rediss://")?;
    exercise(&connect(&url).await?).await
}

#[tokio::test]
async fn tls_reaches_a_cluster() -> Result<()> {
    let (authority, secure) = (Authority::new()?, Port::reserve()?);
    // It keeps a plain port too, since the tests' own commands do not speak TLS.
    let ports = ["port {port}", &format!("tls-port {}", secure.number())];
    let settings = [Authority::SETTINGS, &ports, &[NO_CLIENT_CERTIFICATE, "tls-cluster yes"]];
    let node = Redis::start_cluster_node(authority.folder("127.0.0.1")?, &settings.concat())?;
    tell(&node, "CLUSTER ADDSLOTSRANGE 0 16383")?;
    until_it_says(&node, "CLUSTER INFO", "cluster_state:ok").await?;
    let url = format!("rediss+cluster://:{}@127.0.0.1:{}", Redis::password(), secure.number());
    let connect = |url: &str| RedisStore::builder(url).ca_pem(authority.0.pem()).connect();
    refusal(connect(&url.replace("+cluster", "")).await, "use rediss+cluster://")?;
    exercise(&connect(&url).await?).await
}
