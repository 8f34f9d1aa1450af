//! One connection to one server.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Cmd, FromRedisValue, ProtocolVersion, PushInfo, RedisConnectionInfo,
    RedisResult, Value,
};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Mutex, watch};
use tokio_rustls::TlsConnector;
use winddown_core::{Error, Result};

use crate::replica::{Confirmation, Waiter};
use crate::settings::{Address, Login};
use crate::task::Task;
use crate::{error, socket};

const OLDEST_MAJOR_VERSION: u32 = 7;

/// What to do with the messages that a connection is pushed.
pub(crate) type Listener = Arc<dyn Fn(PushInfo) + Send + Sync>;

/// What a server says of itself.
pub(crate) struct Hello {
    /// `standalone`, `sentinel` or `cluster`.
    pub(crate) mode: String,
    pub(crate) primary: bool,
}

/// It belongs to the runtime that opened it, and closes when dropped.
pub(crate) struct Connection {
    pub(crate) address: Address,
    /// Lets callers share one look of the lookout. It is here, and not in the lookout, so that no
    /// runtime waits for another that may be blocked.
    pub(crate) looking: Mutex<()>,
    driver: MultiplexedConnection,
    retired: watch::Sender<bool>,
    tasks: Vec<Task>,
    waiter: OnceLock<Waiter>,
}

impl Connection {
    pub(crate) async fn open(
        address: &Address,
        tls: Option<&TlsConnector>,
        login: &Login,
        database: u32,
        listener: Option<Listener>,
    ) -> Result<Self> {
        let failed = |error| error::from_socket(address, error);
        let socket = socket::open((&*address.host, address.port)).await.map_err(failed)?;
        let Some(tls) = tls else {
            return Self::start(address, socket, login, database, listener).await;
        };
        let name = ServerName::try_from(address.host.clone())
            .map_err(|_| Error::Invalid(format!("{address} is not a name that TLS can verify")))?;
        let stream = tls.connect(name, socket).await.map_err(failed)?;
        Self::start(address, stream, login, database, listener).await
    }

    async fn start(
        address: &Address,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        login: &Login,
        database: u32,
        listener: Option<Listener>,
    ) -> Result<Self> {
        let mut info = RedisConnectionInfo::default()
            .set_protocol(ProtocolVersion::RESP3)
            .set_db(database.into())
            .set_skip_set_lib_name();
        if let Some(username) = &login.username {
            info = info.set_username(&username.0);
        }
        if let Some(password) = &login.password {
            info = info.set_password(&password.0);
        }
        // Deadlines are the caller's.
        let mut config = AsyncConnectionConfig::new().set_response_timeout(None);
        if let Some(listener) = listener {
            config = config.set_push_sender(move |push| {
                listener(push);
                Ok::<(), ()>(())
            });
        }
        let opened = MultiplexedConnection::new_with_config(&info, stream, config).await;
        let (driver, work) = opened.map_err(|error| error::from_greeting(address, error))?;
        let retired = watch::Sender::new(false);
        let (tasks, waiter) = (Vec::new(), OnceLock::new());
        let (address, looking) = (address.clone(), Mutex::new(()));
        let mut connection = Self { address, looking, driver, retired, tasks, waiter };
        connection.retire_after(work);
        Ok(connection)
    }

    /// Runs `event` for as long as the connection lives, and retires the connection when it ends.
    pub(crate) fn retire_after(&mut self, event: impl Future<Output = ()> + Send + 'static) {
        // A guard, because the task may also end by its runtime shutting down.
        let guard = RetireOnDrop(self.retired.clone());
        self.tasks.push(Task::spawn(async move {
            event.await;
            drop(guard);
        }));
    }

    pub(crate) fn retire(&self) {
        self.retired.send_replace(true);
    }

    /// Whether new calls should go elsewhere. Those already sent can still be answered.
    pub(crate) fn is_retired(&self) -> bool {
        *self.retired.borrow()
    }

    pub(crate) async fn retired(&self) {
        // It cannot fail while `self` has the sender.
        let _ = self.retired.subscribe().wait_for(|&retired| retired).await;
    }

    pub(crate) async fn send(&self, command: &Cmd) -> RedisResult<Value> {
        match self.driver.clone().send_packed_command(command).await? {
            Value::ServerError(error) => Err(error.into()),
            value => Ok(value),
        }
    }

    pub(crate) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let value = self.send(command).await.and_then(|value| Ok(T::from_redis_value(value)?));
        value.map_err(|error| error::from_driver(&self.address, error))
    }

    /// Waits, for a bounded time, until a replica has this connection's writes.
    pub(crate) async fn replicated(&self) -> Confirmation {
        self.waiter.get_or_init(|| Waiter::start(self.driver.clone())).wait().await
    }

    /// Asks what the server is, which any user may, and refuses one that is too old.
    pub(crate) async fn hello(&self) -> Result<Hello> {
        let mut fields: HashMap<String, Value> = self.query(redis::cmd("HELLO").arg(3)).await?;
        let mut field = |name: &str| {
            let text = fields.remove(name).and_then(|value| String::from_redis_value(value).ok());
            text.unwrap_or_default()
        };
        let version = field("version");
        let major = version.split('.').next().and_then(|major| major.parse::<u32>().ok());
        if major.is_some_and(|major| major < OLDEST_MAJOR_VERSION) {
            return Err(error::too_old(&self.address, &format!("is version {version}")));
        }
        Ok(Hello { mode: field("mode"), primary: field("role") == "master" })
    }
}

struct RetireOnDrop(watch::Sender<bool>);

impl Drop for RetireOnDrop {
    fn drop(&mut self) {
        self.0.send_replace(true);
    }
}
