//! What protects the dashboard wherever it is mounted.

use axum::extract::{Request, State};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'self'; frame-ancestors 'none'";

pub(crate) async fn headers(mut response: Response) -> Response {
    for (name, value) in [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // With `no-referrer`, a browser would hide the origin of the dashboard's own forms.
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

pub(crate) async fn writable(
    State(read_only): State<bool>,
    request: Request,
    next: Next,
) -> Response {
    if read_only {
        return (StatusCode::FORBIDDEN, "This dashboard is read-only.\n").into_response();
    }
    next.run(request).await
}

/// Lets through only what a browser says that the dashboard's own pages sent. No page can forge
/// either header. Over plain HTTP to another host, browsers send only `Origin`.
pub(crate) async fn same_origin(request: Request, next: Next) -> Response {
    let own = match (header(&request, "sec-fetch-site"), header(&request, "origin")) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => (origin.split_once("://").zip(host(&request)))
            .is_some_and(|((_, from), host)| from.eq_ignore_ascii_case(host)),
        (None, None) => false,
    };
    if !own {
        let advice = "This action did not come from the dashboard's own pages, so it was refused. \
                      If it did, make your proxy pass on the Host header.\n";
        return (StatusCode::FORBIDDEN, advice).into_response();
    }
    next.run(request).await
}

fn header<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.headers().get(name)?.to_str().ok()
}

/// HTTP/2 has it in the URI.
fn host(request: &Request) -> Option<&str> {
    header(request, "host").or_else(|| Some(request.uri().authority()?.as_str()))
}
