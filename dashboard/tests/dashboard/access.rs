//! Who is let in.

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::Request;
use axum::middleware::map_request;
use tokio::sync::mpsc;
use winddown_core::{JobId, JobState};
use winddown_dashboard::Access;

use crate::browser::Browser;
use crate::support::{Export, Site, agent, get, serve};

const TOKEN: &str = "0123456789+/abcdef=";

fn guarded(site: &Site, token: &str) -> Result<Router> {
    Ok(site.dashboard().router(Access::token(token)?))
}

/// Checks that every page and action answers with `status`, and that nothing is shown or changed.
async fn shut(site: &Site, root: &str, headers: &[(&str, &str)], status: u16) -> Result<()> {
    let id = site.client.enqueue(Export::new()).await?.id();
    for page in ["", "queues", "jobs", &format!("jobs/{id}"), "workers", "stops", "schedules"] {
        let reply = get(&format!("{root}/{page}"), headers)?;
        assert_eq!(reply.status(), status, "{page} with {headers:?}");
        assert!(!reply.body().contains("export_orders"), "{}", reply.body());
    }
    for action in [format!("jobs/{id}/delete"), "actions/queues/pause".to_owned()] {
        let request = agent().post(format!("{root}/{action}")).header("origin", root);
        let request =
            headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        assert_eq!(request.send_form([("queue", "default")])?.status(), status, "{action}");
    }
    assert_eq!(site.job(id).await?.state(), JobState::Ready);
    assert!(!site.client.queues().await?[0].is_paused());
    Ok(())
}

#[test]
fn a_token_that_is_easy_to_guess_or_hard_to_send_is_refused() -> Result<()> {
    for token in ["", "0123", "0123456789abcdef\n"] {
        let words = Access::token(token).err().context("it was taken")?.to_string();
        assert!(words.contains("at least 16") && !words.contains("0123"), "{words}");
    }
    assert!(!format!("{:?}", Access::token(TOKEN)?).contains("0123"));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_token_or_its_cookie_lets_a_request_in() -> Result<()> {
    let site = Site::new().await?;
    let root = serve(guarded(&site, TOKEN)?).await?;
    shut(&site, &root, &[], 401).await?;
    for wrong in ["Bearer 0123456789+/abcdef", "Basic !", "Basic Og==", TOKEN] {
        shut(&site, &root, &[("authorization", wrong)], 401).await?;
    }
    for right in [&format!("Bearer {TOKEN}"), "Basic OjAxMjM0NTY3ODkrL2FiY2RlZj0="] {
        assert_eq!(get(&root, &[("authorization", right), ("host", "jobs.test")])?.status(), 200);
    }

    let enter = |token: &str, origin: &str| {
        let request = agent().post(format!("{root}/enter")).header("origin", origin);
        request.send_form([("token", token), ("page", "https://other.test/")])
    };
    let refused = enter("0123456789abcdef", &root)?;
    assert!(refused.status() == 401 && !refused.headers().contains_key("set-cookie"));
    let entered = enter(TOKEN, "https://jobs.test")?;
    assert_eq!(entered.headers()["location"], "./https://other.test/");
    let (cookie, flags) =
        entered.headers()["set-cookie"].to_str()?.split_once("; ").context(";")?;
    assert_eq!(flags, "HttpOnly; SameSite=Lax; Secure");
    assert!(!cookie.contains("0123456789"));
    assert_eq!(get(&root, &[("cookie", &format!("a=b; {cookie}; c"))])?.status(), 200);

    let other = serve(guarded(&site, "another-long-token")?).await?;
    shut(&site, &other, &[("cookie", cookie)], 401).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_link_opens_with_one_click_and_its_token_stays_in_no_address() -> Result<()> {
    let (site, browser) = (Site::new().await?, Browser::get().await?);
    let (log, mut logged) = mpsc::unbounded_channel();
    let note = map_request(move |request: Request| {
        _ = log.send(format!("{} {:?}", request.uri(), request.headers()));
        async { request }
    });
    let alone = serve(guarded(&site, TOKEN)?.layer(note.clone())).await?;
    let mounted = Router::new().nest_service("/admin/jobs", guarded(&site, "another-long-token")?);
    let mounted = serve(mounted.layer(note)).await?;
    site.client.enqueue(Export::new()).await?;

    let pages =
        [(format!("{alone}/"), TOKEN), (format!("{mounted}/admin/jobs"), "another-long-token")];
    for ((url, token), word) in pages.iter().zip(["Pause", "Resume"]) {
        browser.open(&format!("{url}#token={token}"))?;
        browser.sees(".queues button", word).await?;
        assert_eq!(browser.eval("location.href")?, *url);
        assert_eq!(browser.eval("document.cookie")?, "");
        browser.click(".queues button")?;
        browser.sees(".queues button", if word == "Pause" { "Resume" } else { "Pause" }).await?;
    }
    // Entering the second has not shut the first.
    browser.open(&pages[0].0)?;
    browser.sees(".queues button", "Pause").await?;

    let requests: Vec<_> = std::iter::from_fn(|| logged.try_recv().ok()).collect();
    assert!(requests.iter().any(|request| request.contains("referer")));
    let shows_token = |request: &&String| request.contains("abcdef") || request.contains("-token");
    assert_eq!(requests.iter().find(shows_token), None);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_browser_without_the_token_is_asked_for_it() -> Result<()> {
    let (site, browser) = (Site::new().await?, Browser::get().await?);
    let id = site.client.enqueue(Export::new()).await?.id();
    // The browser is shared, and may have a cookie for any token that another test uses.
    let page = async |token: &str| {
        let app = Router::new().nest_service("/admin", guarded(&site, token)?);
        anyhow::Ok(format!("{}/admin/jobs/{id}", serve(app).await?))
    };

    let token = JobId::generate().to_string();
    let url = page(&token).await?;
    browser.open(&url)?;
    if let Some(folder) = std::env::var_os("WINDDOWN_TEST_SCREENSHOTS") {
        browser.screenshot(&std::path::Path::new(&folder).join("enter.png"))?;
    }
    browser.enter("[name=token]", "wrong")?;
    browser.sees("h1", "not this dashboard's token").await?;
    browser.enter("[name=token]", &token)?;
    browser.sees("h1 .pill", "ready").await?;
    assert_eq!(browser.eval("location.href")?, url);

    // A link that is pasted over the same address loads no new page by itself.
    let token = JobId::generate().to_string();
    let url = page(&token).await?;
    browser.open(&url)?;
    browser.sees("h1", "needs its token").await?;
    browser.open(&format!("{url}#token={token}"))?;
    browser.sees("h1 .pill", "ready").await?;
    assert_eq!(browser.eval("location.href")?, url);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_application_can_decide_from_what_its_middleware_found() -> Result<()> {
    #[derive(Clone)]
    struct Admin;

    let site = Site::new().await?;
    let sign_in = map_request(async |mut request: Request| {
        if request.headers().get("user").is_some_and(|user| user == "ada") {
            request.extensions_mut().insert(Admin);
        }
        request
    });
    let admins = Access::when(|request| request.extensions.get::<Admin>().is_some());
    let root = serve(site.dashboard().router(admins).layer(sign_in)).await?;
    shut(&site, &root, &[], 403).await?;
    shut(&site, &root, &[("user", "bob")], 403).await?;
    assert!(get(&format!("{root}/jobs"), &[("user", "ada")])?.body().contains("export_orders"));
    Ok(())
}
