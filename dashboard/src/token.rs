//! Entering with a token.
//!
//! A link carries it after a `#`, which a browser sends to no server. So it is in no proxy's log and
//! no `Referer`. The page's script takes it out of the address, and trades it for a cookie.

use askama::Template;
use axum::extract::Request;
use axum::http::header::{COOKIE, HOST, LOCATION, ORIGIN, SET_COOKIE, WWW_AUTHENTICATE};
use axum::http::uri::{Authority, PathAndQuery};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Form, Router};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use headers::authorization::{Basic, Bearer};
use headers::{Authorization, HeaderMapExt};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use winddown_core::{Error, Result};

use crate::dashboard::Dashboard;
use crate::page::{Frame, render};

const SHORTEST: usize = 16;

/// Holds only the cookie's value, which is a digest of the token.
#[derive(Clone)]
pub(crate) struct Token(String);

impl Token {
    pub(crate) fn new(token: &str) -> Result<Self> {
        if token.len() < SHORTEST || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::Invalid(format!(
                "the dashboard's token must be at least {SHORTEST} visible ASCII characters; \
                 `openssl rand -hex 16` makes one"
            )));
        }
        Ok(Self(digest(token)))
    }

    /// Guards the routes, and adds the one that gives the cookie.
    pub(crate) fn guard(
        self,
        routes: Router<Dashboard>,
        dashboard: &Dashboard,
    ) -> Router<Dashboard> {
        routes
            .route_layer(from_fn_with_state(dashboard.clone(), check))
            .route("/enter", post(enter))
            .route_layer(Extension(self))
    }

    fn has_digest(&self, offered: &str) -> bool {
        offered.as_bytes().ct_eq(self.0.as_bytes()).into()
    }

    fn is_in(&self, request: &Request) -> bool {
        let cookies = request.headers().get_all(COOKIE).into_iter();
        // Another cookie on the same line need not be ASCII.
        let in_cookie = cookies.map(|line| String::from_utf8_lossy(line.as_bytes())).any(|line| {
            let mut cookies = line.split(';').filter_map(|cookie| cookie.split_once('='));
            cookies.any(|(_, value)| self.has_digest(value))
        });
        in_cookie
            || authorization(request.headers())
                .is_some_and(|token| self.has_digest(&digest(&token)))
    }
}

fn digest(token: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(format!("winddown dashboard {token}")))
}

/// A bearer token, or the password of Basic authentication.
fn authorization(headers: &HeaderMap) -> Option<String> {
    let bearer = headers.typed_get::<Authorization<Bearer>>().map(|it| it.token().to_owned());
    bearer.or_else(|| Some(headers.typed_get::<Authorization<Basic>>()?.password().to_owned()))
}

#[derive(Template)]
#[template(path = "enter.html")]
struct Ask<'a> {
    frame: &'a Frame,
    message: &'a str,
    /// Where to go afterwards, from the dashboard's root.
    page: &'a str,
}

impl IntoResponse for Ask<'_> {
    fn into_response(self) -> Response {
        // With `Basic`, a browser would show a dialog of its own before the script could run.
        let challenge = [(WWW_AUTHENTICATE, r#"Bearer realm="winddown""#)];
        (challenge, render(StatusCode::UNAUTHORIZED, &self)).into_response()
    }
}

async fn check(
    Extension(token): Extension<Token>,
    frame: Frame,
    request: Request,
    next: Next,
) -> Response {
    if token.is_in(&request) {
        return next.run(request).await;
    }
    // An action is not repeated, so it has no page to go back to.
    let page = request.uri().path_and_query().filter(|_| request.method().is_safe());
    let page = page.map_or("", PathAndQuery::as_str).trim_start_matches('/');
    Ask { frame: &frame, message: "this dashboard needs its token", page }.into_response()
}

#[derive(Deserialize)]
struct Offer {
    token: String,
    #[serde(default)]
    page: String,
}

async fn enter(
    Extension(token): Extension<Token>,
    frame: Frame,
    headers: HeaderMap,
    Form(Offer { token: offered, page }): Form<Offer>,
) -> Response {
    if !token.has_digest(&digest(offered.trim())) {
        let message = "that is not this dashboard's token";
        return Ask { frame: &frame, message, page: &page }.into_response();
    }
    // Browsers keep cookies by host, so a dashboard on another port needs another name.
    let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let port = host.and_then(|host| host.port_u16()).unwrap_or_default();
    let is_https = headers.get(ORIGIN).is_some_and(|from| from.as_bytes().starts_with(b"https:"));
    let secure = if is_https { "; Secure" } else { "" };
    // With no `Path`, it is for the dashboard's root, wherever the browser sees that.
    let cookie = format!("winddown-{port}={}; HttpOnly; SameSite=Lax{secure}", token.0);
    (StatusCode::SEE_OTHER, [(SET_COOKIE, cookie), (LOCATION, format!("./{page}"))]).into_response()
}
