//! `dashboard`.

use std::net::SocketAddr;

use anyhow::Result;
use clap::Args;
use winddown::Supervisor;
use winddown::axum::Server;

use crate::exit::STOP_HELP;
use crate::output::note;
use crate::store::Store;

#[derive(Args)]
#[command(after_help = STOP_HELP)]
pub(crate) struct Dashboard {
    /// An IP address and a port; any but loopback needs a token
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7878")]
    listen: SocketAddr,
    /// What every request must carry, as the password or as a bearer token: 16 characters or more
    #[arg(long, env = "WINDDOWN_DASHBOARD_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Hide the buttons, and refuse every action
    #[arg(long)]
    read_only: bool,
}

impl Dashboard {
    pub(crate) async fn run(self, store: &Store) -> Result<()> {
        let dashboard = winddown_dashboard::Dashboard::new(store.open().await?);
        let router =
            dashboard.read_only(self.read_only).standalone(self.listen, self.token.as_deref())?;
        let server = Server::new(self.listen, router)
            .on_listen(|address| note(format!("the dashboard is at http://{address}/")));
        Supervisor::new().service("dashboard", server).run_and_exit().await
    }
}
