//! Who may enter.

use std::fmt;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use winddown_core::Result;

use crate::dashboard::Dashboard;
use crate::token::Token;

/// Who may use a dashboard. There is no default: [`Dashboard::router`] takes one of these.
///
/// Whoever enters can read every job's data and, unless it is
/// [`read_only`](Dashboard::read_only), change or delete any job.
#[derive(Clone)]
pub struct Access(Rule);

type Check = Arc<dyn Fn(&Parts) -> bool + Send + Sync>;

#[derive(Clone)]
enum Rule {
    Token(Token),
    When(Check),
    Anyone,
}

impl Access {
    /// Lets in those who have this token. Others get status 401, and a page that asks for it.
    ///
    /// A browser gives it once, on that page or in a link that ends in `#token=` and the token, and
    /// then has a cookie. A program sends it as a bearer token, or as the password of HTTP Basic
    /// authentication.
    ///
    /// Fails with [`Error::Invalid`](winddown_core::Error::Invalid) unless it is at least 16 visible
    /// ASCII characters.
    pub fn token(token: &str) -> Result<Self> {
        Ok(Self(Rule::Token(Token::new(token)?)))
    }

    /// Lets in the requests for which `allowed` returns true. Others get status 403.
    ///
    /// It is called for each request, after the application's middleware, so it can read what that
    /// has put in the request's extensions. It must not block.
    pub fn when(allowed: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        Self(Rule::When(Arc::new(allowed)))
    }

    /// Lets in **every request that reaches the router**. Use it only behind middleware or a proxy
    /// that turns the wrong people away.
    pub fn anyone() -> Self {
        Self(Rule::Anyone)
    }

    /// Guards the routes that `routes` has so far.
    pub(crate) fn guard(
        self,
        routes: Router<Dashboard>,
        dashboard: &Dashboard,
    ) -> Router<Dashboard> {
        match self.0 {
            Rule::Token(token) => token.guard(routes, dashboard),
            Rule::When(allowed) => routes.route_layer(from_fn_with_state(allowed, check)),
            Rule::Anyone => routes,
        }
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Rule::Token(_) => "Access::token(..)",
            Rule::When(_) => "Access::when(..)",
            Rule::Anyone => "Access::anyone()",
        })
    }
}

async fn check(State(allowed): State<Check>, request: Request, next: Next) -> Response {
    let (parts, body) = request.into_parts();
    if !allowed(&parts) {
        let advice = "The application does not let you use this dashboard. \
                      Sign in to it as someone who may.\n";
        return (StatusCode::FORBIDDEN, advice).into_response();
    }
    next.run(Request::from_parts(parts, body)).await
}
