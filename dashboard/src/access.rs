//! Who may reach a dashboard that has no application around it.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::uri::Authority;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;
use winddown_core::{Error, Result};

use crate::guard::{header, host};

const SHORTEST_TOKEN: usize = 16;

#[derive(Clone)]
pub(crate) enum Access {
    /// Checks the host, since any site can point a name of its own at loopback.
    Loopback,
    Token(Arc<str>),
}

impl Access {
    pub(crate) fn new(address: SocketAddr, token: Option<&str>) -> Result<Self> {
        let usable = |token: &str| {
            token.len() >= SHORTEST_TOKEN && token.bytes().all(|byte| byte.is_ascii_graphic())
        };
        match token {
            Some(token) if usable(token) => Ok(Self::Token(token.into())),
            Some(_) => Err(Error::Invalid(format!(
                "the dashboard's token must be at least {SHORTEST_TOKEN} visible ASCII characters; \
                 `openssl rand -hex 16` makes one"
            ))),
            None if is_loopback(address.ip()) => Ok(Self::Loopback),
            None => Err(Error::Invalid(format!(
                "other hosts can reach {address}, so the dashboard needs a token there; \
                 give it one, or listen on 127.0.0.1"
            ))),
        }
    }
}

pub(crate) async fn check(State(access): State<Access>, request: Request, next: Next) -> Response {
    match access {
        Access::Loopback if !names_loopback(&request) => {
            let advice = "This dashboard answers only to localhost and loopback addresses. \
                          To reach it by another name, give it a token.\n";
            (StatusCode::FORBIDDEN, advice).into_response()
        }
        Access::Token(token) if !carries(&request, &token) => {
            let challenge = [(WWW_AUTHENTICATE, r#"Basic realm="winddown""#)];
            let advice = "Give the dashboard's token as the password, with any user name.\n";
            (StatusCode::UNAUTHORIZED, challenge, advice).into_response()
        }
        _ => next.run(request).await,
    }
}

fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

/// Any port will do, so that a tunnel works.
fn names_loopback(request: &Request) -> bool {
    host(request).and_then(|host| host.parse::<Authority>().ok()).is_some_and(|authority| {
        let name = authority.host();
        name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse().is_ok_and(is_loopback)
    })
}

fn carries(request: &Request, token: &str) -> bool {
    let offered = header(request, AUTHORIZATION.as_str()).and_then(|value| {
        let (scheme, credentials) = value.split_once(' ')?;
        match scheme.to_ascii_lowercase().as_str() {
            "bearer" => Some(credentials.to_owned()),
            "basic" => {
                let pair = String::from_utf8(BASE64_STANDARD.decode(credentials).ok()?).ok()?;
                Some(pair.split_once(':')?.1.to_owned())
            }
            _ => None,
        }
    });
    offered.is_some_and(|offered| offered.as_bytes().ct_eq(token.as_bytes()).into())
}
