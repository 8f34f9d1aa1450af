use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};

use super::folder::Folder;
use super::process::{Program, Server};

const BIN_VARIABLE: &str = "WINDDOWN_TEST_POSTGRES_BIN";
const URL_VARIABLE: &str = "WINDDOWN_TEST_POSTGRES_URL";

/// Without `fsync`, commits still survive the end of the server, which is all that a test can
/// cause. The rest keeps it small, and keeps its files inside its folder.
const SETTINGS: [&str; 6] = [
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "dynamic_shared_memory_type=mmap",
    "fsync=off",
    "max_connections=300",
    "shared_buffers=64MB",
];

/// A throw-away PostgreSQL server. Dropping it ends it and removes its files.
///
/// Its programs come from the folder that `WINDDOWN_TEST_POSTGRES_BIN` names, or else from the
/// newest `/usr/lib/postgresql/*/bin`, or else from `PATH`.
#[derive(Debug)]
pub struct Postgres {
    server: Server,
    password: String,
}

impl Postgres {
    /// The URL of a server that the tests of this process share, which starts on first use.
    ///
    /// `WINDDOWN_TEST_POSTGRES_URL` names an existing server to use instead, with a superuser.
    pub fn shared_url() -> Result<String> {
        static SHARED: OnceLock<Result<Postgres>> = OnceLock::new();
        if let Some(url) = env::var_os(URL_VARIABLE) {
            return url.into_string().map_err(|_| anyhow!("{URL_VARIABLE} is not UTF-8"));
        }
        SHARED.get_or_init(Self::start).as_ref().map(Self::url).map_err(|e| anyhow!("{e:#}"))
    }

    /// Starts a new, empty server.
    pub fn start() -> Result<Self> {
        Self::start_in(Folder::new()?, &[])
    }

    /// Starts a new, empty server in `folder`, with further settings such as `"ssl=on"`.
    pub fn start_in(folder: Folder, settings: &[&str]) -> Result<Self> {
        let bin = programs()?;
        // Other users of the machine can reach the port, so the superuser has a real password.
        // SCRAM would cost an unoptimised client tens of milliseconds for each connection.
        let password = winddown_core::WorkerId::generate().to_string();
        folder.write("password", &password)?;
        Program::new(bin.join("initdb"))
            .args(["--pgdata=data", "--username=postgres", "--pwfile=password"])
            .args(["--auth=md5", "--encoding=UTF8", "--locale=C", "--no-sync"])
            // Unlike KILL, this lets it free its shared memory.
            .stop_signal("TERM")
            .run(&folder)?;
        let server = Server::start(folder, "ready to accept connections", |_, port| {
            Ok(Program::new(bin.join("postgres"))
                .args(["-D", "data", "-p", &port.to_string()])
                .args(SETTINGS.iter().chain(settings).flat_map(|setting| ["-c", setting]))
                // An immediate shutdown: to clients and to the data, it is a crash.
                .stop_signal("QUIT"))
        })?;
        Ok(Self { server, password })
    }

    /// The `psql` that comes with the server's programs.
    pub fn psql() -> Result<PathBuf> {
        Ok(programs()?.join("psql"))
    }

    /// The URL of the database `postgres`, for the superuser `postgres`.
    pub fn url(&self) -> String {
        format!("postgres://postgres:{}@127.0.0.1:{}/postgres", self.password, self.server.port())
    }

    /// The server, for stopping and restarting it.
    pub fn server(&self) -> &Server {
        &self.server
    }
}

/// The folder that holds `initdb` and `postgres`.
fn programs() -> Result<PathBuf> {
    let complete = |bin: &Path| ["initdb", "postgres"].iter().all(|name| bin.join(name).is_file());
    if let Some(bin) = env::var_os(BIN_VARIABLE) {
        let bin = std::path::absolute(bin)?;
        ensure!(complete(&bin), "{BIN_VARIABLE} is {bin:?}, which lacks initdb or postgres");
        return Ok(bin);
    }
    let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let newest = debian
        .filter_map(|entry| Some((entry.file_name().to_str()?.parse::<u32>().ok()?, entry.path())))
        .map(|(version, path)| (version, path.join("bin")))
        .filter(|(_, bin)| complete(bin))
        .max();
    let on_path = || Some(Program::find("initdb")?.parent()?.to_owned()).filter(|b| complete(b));
    newest.map(|(_, bin)| bin).or_else(on_path).with_context(|| {
        format!(
            "PostgreSQL's server programs are missing: install them (on Debian, `apt-get install \
             postgresql`), or set {BIN_VARIABLE} to the folder that holds initdb and postgres"
        )
    })
}
