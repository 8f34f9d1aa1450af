use winddown::Error;

#[tokio::test]
async fn an_unknown_url_is_refused_without_being_shown() {
    for url in ["", "jobs.db", "mysql://root:hunter2@localhost/db", "hunter2:x@localhost"] {
        let error = winddown::connect(url).await.unwrap_err();
        assert!(matches!(error, Error::Invalid(_)), "{error:?}");
        assert!(
            error.to_string().contains("sqlite://") && !format!("{error:?}").contains("hunter2")
        );
    }
}
