//! Who is let in, and which actions are refused.

use anyhow::Result;
use axum::Router;
use axum::response::Html;
use winddown_core::JobState;

use crate::browser::Browser;
use crate::support::{Export, Site, agent, get, serve};

const TOKEN: &str = "0123456789abcdef";

fn pause(root: &str, headers: &[(&str, &str)]) -> Result<u16> {
    let request = agent().post(format!("{root}/actions/queues/pause"));
    let request =
        headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
    Ok(request.send_form([("queue", "mail")])?.status().as_u16())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_action_must_be_a_post_from_the_same_origin() -> Result<()> {
    let site = Site::new().await?;
    let own = site.url.trim_end_matches("/admin/jobs");
    let refused: [&[_]; 5] = [
        &[],
        &[("origin", "null")],
        &[("origin", "http://127.0.0.1:1")],
        &[("sec-fetch-site", "same-site")],
        &[("sec-fetch-site", "cross-site"), ("origin", own)],
    ];
    for headers in refused {
        assert_eq!(pause(&site.url, headers)?, 403, "{headers:?}");
    }
    assert_eq!(get(&site.at("actions/queues/pause?queue=mail"), &[("origin", own)])?.status(), 405);
    assert!(site.client.queues().await?.is_empty());
    assert_eq!(pause(&site.url, &[("origin", own)])?, 303);
    assert!(site.client.queues().await?[0].is_paused());

    let page = get(&site.url, &[])?;
    let policy = page.headers()["content-security-policy"].to_str()?;
    assert!(policy.contains("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_form_on_another_site_is_refused_and_the_dashboards_own_is_not() -> Result<()> {
    let (site, browser) = (Site::new().await?, Browser::get().await?);
    // To a name other than localhost over plain HTTP, the browser sends only `Origin`.
    for root in [site.url.clone(), site.url.replace("127.0.0.1", "jobs.test")] {
        let id = site.client.enqueue(Export::new()).await?.id();
        let form = format!(
            "<form method=post action='{root}/jobs/{id}/cancel'><button>Go</button></form>"
        );
        browser.open(&serve(Router::new().fallback(Html(form))).await?)?;
        browser.click("button")?;
        browser.sees("body", "was refused").await?;
        assert_eq!(site.job(id).await?.state(), JobState::Ready);

        browser.open(&format!("{root}/jobs/{id}"))?;
        browser.click("[formaction$=cancel]")?;
        browser.sees("h1 .pill", "cancelled").await?;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn read_only_shows_no_button_and_refuses_every_action() -> Result<()> {
    let site = Site::new().await?;
    let id = site.client.enqueue(Export::new()).await?.id();
    let root = serve(site.dashboard().read_only(true).router()).await?;
    for page in ["queues".to_owned(), format!("jobs/{id}")] {
        assert!(get(&site.at(&page), &[])?.body().contains("<button"));
        let shown = get(&format!("{root}/{page}"), &[])?.into_body();
        assert!(shown.contains("read-only") && !shown.contains("<button"), "{shown}");
    }
    assert_eq!(pause(&root, &[("origin", &root)])?, 403);
    for action in ["retry", "cancel", "delete"] {
        let request = agent().post(format!("{root}/jobs/{id}/{action}")).header("origin", &root);
        assert_eq!(request.send_empty()?.status(), 403);
    }
    assert_eq!(site.job(id).await?.state(), JobState::Ready);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_token_the_host_must_be_loopback() -> Result<()> {
    let site = Site::new().await?;
    let root = serve(site.dashboard().standalone("127.0.0.1:0".parse()?, None)?).await?;
    for host in ["localhost", "LocalHost:8080", "127.0.0.1:1", "[::1]:8080"] {
        assert_eq!(get(&root, &[("host", host)])?.status(), 200, "{host}");
    }
    for host in ["jobs.test", "localhost.test", "127.0.0.1.test:80", "192.0.2.1"] {
        assert_eq!(get(&root, &[("host", host)])?.status(), 403, "{host}");
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn any_other_address_needs_a_token_which_a_browser_can_give() -> Result<()> {
    let (site, open) = (Site::new().await?, "0.0.0.0:8080".parse()?);
    for token in [None, Some(""), Some("short"), Some("0123456789abcdef\n")] {
        let refusal = site.dashboard().standalone(open, token).err().map(|error| error.to_string());
        assert!(refusal.is_some_and(|words| words.contains("token") && !words.contains("0123")));
    }
    let root = serve(site.dashboard().standalone(open, Some(TOKEN))?).await?;
    assert_eq!(get(&format!("{root}/style.css"), &[])?.status(), 401);
    for wrong in
        ["Bearer 0123456789abcde", "Bearer 0123456789abcdeF", "Basic !", "Basic Og==", TOKEN]
    {
        assert_eq!(get(&root, &[("authorization", wrong)])?.status(), 401, "{wrong}");
    }
    let bearer = format!("Bearer {TOKEN}");
    assert_eq!(get(&root, &[("authorization", &bearer), ("host", "jobs.test")])?.status(), 200);

    let browser = Browser::get().await?;
    browser.open(&root.replace("//", &format!("//anyone:{TOKEN}@")))?;
    site.client.enqueue(Export::new()).await?;
    browser.sees(".queues button", "Pause").await?;
    browser.click(".queues button")?;
    browser.sees(".lead", "paused").await
}
