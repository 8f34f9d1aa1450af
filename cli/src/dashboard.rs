//! `dashboard`.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Context, Result};
use clap::Args;
use winddown::Supervisor;
use winddown::axum::Server;
use winddown_dashboard::Access;

use crate::exit::STOP_HELP;
use crate::output::note;
use crate::store::Store;

#[derive(Args)]
#[command(after_help = STOP_HELP)]
pub(crate) struct Dashboard {
    /// An IP address and a port
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7878")]
    listen: SocketAddr,
    /// The token that lets people in: 16 characters or more. Prefer the variable, which `ps` does
    /// not show [default: a new one, printed in the link]
    #[arg(long, env = "WINDDOWN_DASHBOARD_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Hide the buttons, and refuse every action
    #[arg(long)]
    read_only: bool,
}

impl Dashboard {
    pub(crate) async fn run(self, store: &Store) -> Result<()> {
        // A token that was given outlasts this process, so it is kept out of the log.
        let (access, in_link) = match self.token {
            Some(token) => (Access::token(&token)?, String::new()),
            None => {
                let token = new_token()?;
                (Access::token(&token)?, format!("#token={token}"))
            }
        };
        let dashboard = winddown_dashboard::Dashboard::new(store.open().await?);
        let router = dashboard.read_only(self.read_only).router(access);
        let server = Server::new(self.listen, router).on_listen(move |address| {
            note(format!("the dashboard is at http://{}/{in_link}", reachable(address)));
        });
        Supervisor::new().service("dashboard", server).run_and_exit().await
    }
}

fn new_token() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).context("could not make a token; set WINDDOWN_DASHBOARD_TOKEN")?;
    Ok(hex::encode(bytes))
}

/// Browsers do not open an address such as 0.0.0.0.
fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(match address {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
    }
    address
}
