use std::env;
use std::path::PathBuf;
use std::sync::{LazyLock, OnceLock};

use anyhow::{Context, Result, anyhow};

use super::folder::Folder;
use super::port::Port;
use super::process::{Program, Server};

const BIN_VARIABLE: &str = "WINDDOWN_TEST_REDIS_BIN";
const URL_VARIABLE: &str = "WINDDOWN_TEST_REDIS_URL";
const READY: &str = "Ready to accept connections";

/// A throw-away Redis or Valkey server. Dropping it kills it and removes its files.
///
/// Its program is the one that `WINDDOWN_TEST_REDIS_BIN` names, or else `redis-server` or
/// `valkey-server` from `PATH`. Settings are lines of a configuration file, such as
/// `"maxmemory 8mb"`, in which `{port}` stands for the server's port.
#[derive(Debug)]
pub struct Redis {
    server: Server,
    bus: Option<Port>,
}

impl Redis {
    /// The settings with which a killed server loses nothing that it has acknowledged.
    pub const DURABLE: &[&str] = &["appendonly yes", "appendfsync always"];

    /// The URL of a server that the tests of this process share, which starts on first use.
    ///
    /// `WINDDOWN_TEST_REDIS_URL` names an existing server to use instead.
    pub fn shared_url() -> Result<String> {
        static SHARED: OnceLock<Result<Redis>> = OnceLock::new();
        if let Some(url) = env::var_os(URL_VARIABLE) {
            return url.into_string().map_err(|_| anyhow!("{URL_VARIABLE} is not UTF-8"));
        }
        let shared = SHARED.get_or_init(|| Self::start(&[]));
        shared.as_ref().map(Self::url).map_err(|error| anyhow!("{error:#}"))
    }

    /// The password of every server that this process starts. They have one because other users of
    /// the machine can reach their ports.
    pub fn password() -> &'static str {
        static PASSWORD: LazyLock<String> =
            LazyLock::new(|| winddown_core::WorkerId::generate().to_string());
        &PASSWORD
    }

    /// Starts a new, empty server. Unless `settings` say otherwise, it has an append-only file,
    /// as an enqueue requires, but never syncs it.
    pub fn start(settings: &[&str]) -> Result<Self> {
        Self::start_in(Folder::new()?, settings)
    }

    /// Starts a new, empty server in a folder that holds files for it, such as certificates.
    pub fn start_in(folder: Folder, settings: &[&str]) -> Result<Self> {
        let replicate = format!("masterauth {}", Self::password());
        let usual = [
            "save \"\"",
            "appendonly yes",
            "appendfsync no",
            "repl-diskless-sync-delay 0",
            &replicate,
        ];
        Self::launch(folder, &[&usual, settings].concat(), &[], READY)
    }

    /// Starts a Cluster node that has no slots and knows no other node.
    pub fn start_cluster_node(folder: Folder, settings: &[&str]) -> Result<Self> {
        let bus = Port::reserve()?;
        let cluster = ["cluster-enabled yes", &format!("cluster-port {}", bus.number())];
        Ok(Self { bus: Some(bus), ..Self::start_in(folder, &[&cluster, settings].concat())? })
    }

    /// Starts a Sentinel, whose `settings` must have a `sentinel monitor` line.
    pub fn start_sentinel(folder: Folder, settings: &[&str]) -> Result<Self> {
        Self::launch(folder, settings, &["--sentinel"], "+monitor")
    }

    fn launch(folder: Folder, settings: &[&str], args: &[&str], ready: &str) -> Result<Self> {
        let program = program()?;
        // `bind` holds for the Cluster bus too.
        let (password, settings) = (Self::password(), settings.join("\n"));
        let file = format!("bind 127.0.0.1\nport {{port}}\nrequirepass {password}\n{settings}\n");
        let server = Server::start(folder, ready, |folder, port| {
            let file = folder.write("server.conf", file.replace("{port}", &port.to_string()))?;
            Ok(Program::new(&program).args([file]).args(args))
        })?;
        Ok(Self { server, bus: None })
    }

    /// The URL of database 0, for the default user.
    pub fn url(&self) -> String {
        format!("redis://:{}@127.0.0.1:{}", Self::password(), self.server.port())
    }

    /// The port of its Cluster bus, if it is a Cluster node.
    pub fn bus_port(&self) -> Option<u16> {
        self.bus.as_ref().map(Port::number)
    }

    /// The server, for stopping and restarting it.
    pub fn server(&self) -> &Server {
        &self.server
    }
}

fn program() -> Result<PathBuf> {
    let Some(chosen) = env::var_os(BIN_VARIABLE).map(PathBuf::from) else {
        return ["redis-server", "valkey-server"].into_iter().find_map(Program::find).with_context(
            || {
                format!(
                    "Redis is missing: install Redis 7 or later, or Valkey (on Debian, `apt-get \
                 install redis-server`), or set {BIN_VARIABLE} to the server's program"
                )
            },
        );
    };
    let found = which::which(&chosen).with_context(|| {
        format!(
            "{BIN_VARIABLE} is {chosen:?}, which is neither a program's path nor its name in PATH"
        )
    })?;
    Ok(std::path::absolute(found)?)
}
