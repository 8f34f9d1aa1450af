use std::path::PathBuf;

use anyhow::{Context, Result};
use winddown_core::Error;
use winddown_postgres::PostgresStore;
use winddown_testkit::servers::{Folder, Postgres, Program};

use crate::support::*;

/// Makes `name.crt` and `name.key`.
fn certificate(folder: &Folder, name: &str, arguments: &[&str]) -> Result<PathBuf> {
    let openssl = Program::find("openssl").context("install openssl, to make certificates")?;
    let (key, certificate) = (format!("{name}.key"), format!("{name}.crt"));
    // With a configuration of its own, it adds no extension unasked.
    folder.write("openssl.cnf", "[req]\ndistinguished_name = name\n[name]\n")?;
    folder.write(&key, "")?;
    Program::new(openssl)
        .args(["req", "-config", "openssl.cnf", "-x509", "-nodes", "-days", "2"])
        .args(["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"])
        .args(["-subj", &format!("/CN={name}"), "-keyout", &key, "-out", &certificate])
        .args(arguments)
        .run(folder)?;
    Ok(folder.path().join(certificate))
}

#[tokio::test]
async fn every_connection_uses_tls_and_checks_the_certificate() -> Result<()> {
    let folder = Folder::new()?;
    let authority = ["-addext", "basicConstraints=critical,CA:TRUE"];
    let ours = certificate(&folder, "ours", &authority)?;
    let theirs = certificate(&folder, "theirs", &authority)?;
    let signed = ["-CA", "ours.crt", "-CAkey", "ours.key"];
    let address = ["-addext", "subjectAltName=IP:127.0.0.1"];
    certificate(&folder, "server", &[&signed[..], &address].concat())?;
    let rules = folder.write("hba.conf", "hostssl all all 127.0.0.1/32 md5\n")?;
    let rules = format!("hba_file={}", rules.display());
    let settings = ["ssl=on", "ssl_cert_file=../server.crt", "ssl_key_file=../server.key", &rules];
    let server = Postgres::start_in(folder, &settings)?;
    let verified = |root: &PathBuf| {
        let url = with_parameter(&server.url(), "sslmode", "verify-full");
        with_parameter(&url, "sslrootcert", &root.to_string_lossy())
    };

    let store = PostgresStore::connect(&verified(&ours)).await?;
    let listening = join(&store).await?;
    exercise(&store).await?;
    soon("a hint", listening.wait()).await?;

    for (url, cause) in [
        (verified(&theirs), "UnknownIssuer"),
        (verified(&ours).replace("@127.0.0.1", "@localhost") + "&hostaddr=127.0.0.1", "not valid"),
        (verified(&ours.with_extension("missing")), "sslrootcert"),
        (with_parameter(&server.url(), "sslmode", "disable"), "no encryption"),
    ] {
        let error = PostgresStore::connect(&url).await.unwrap_err();
        assert!(matches!(error, Error::Store { .. }), "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn requiring_tls_of_a_server_without_it_is_an_error() -> Result<()> {
    let server = Postgres::start()?;
    let url = with_parameter(&server.url(), "sslmode", "require");
    let error = PostgresStore::connect(&url).await.unwrap_err();
    assert!(matches!(error, Error::Store { .. }));
    assert!(error.to_string().contains("does not support TLS"), "{error}");
    Ok(())
}
