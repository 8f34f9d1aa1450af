/// The commonest options as methods, for a type that has `options(self, JobOptions) -> Self`.
macro_rules! shortcuts {
    () => {
        /// See [`JobOptions::queue`].
        pub fn queue(self, name: impl Into<String>) -> Self {
            self.options($crate::job::JobOptions::new().queue(name))
        }

        /// See [`JobOptions::tenant`].
        pub fn tenant(self, name: impl Into<String>) -> Self {
            self.options($crate::job::JobOptions::new().tenant(name))
        }

        /// See [`JobOptions::no_tenant`].
        pub fn no_tenant(self) -> Self {
            self.options($crate::job::JobOptions::new().no_tenant())
        }

        /// See [`JobOptions::priority`].
        pub fn priority(self, priority: i16) -> Self {
            self.options($crate::job::JobOptions::new().priority(priority))
        }

        /// See [`JobOptions::delay`].
        pub fn delay(self, delay: std::time::Duration) -> Self {
            self.options($crate::job::JobOptions::new().delay(delay))
        }

        /// See [`JobOptions::start_at`].
        pub fn start_at(self, time: std::time::SystemTime) -> Self {
            self.options($crate::job::JobOptions::new().start_at(time))
        }

        /// See [`JobOptions::start_by`].
        pub fn start_by(self, time: std::time::SystemTime) -> Self {
            self.options($crate::job::JobOptions::new().start_by(time))
        }

        /// See [`JobOptions::start_within`].
        pub fn start_within(self, time: std::time::Duration) -> Self {
            self.options($crate::job::JobOptions::new().start_within(time))
        }

        /// See [`JobOptions::max_attempts`].
        pub fn max_attempts(self, attempts: u32) -> Self {
            self.options($crate::job::JobOptions::new().max_attempts(attempts))
        }

        /// See [`JobOptions::timeout`].
        pub fn timeout(self, timeout: std::time::Duration) -> Self {
            self.options($crate::job::JobOptions::new().timeout(timeout))
        }

        /// See [`JobOptions::unique`].
        pub fn unique(self, unique: $crate::job::Unique) -> Self {
            self.options($crate::job::JobOptions::new().unique(unique))
        }

        /// See [`JobOptions::key`].
        pub fn key(self, name: impl Into<String>, limit: u32) -> Self {
            self.options($crate::job::JobOptions::new().key(name, limit))
        }

        /// See [`JobOptions::on_failure`].
        pub fn on_failure(self, follow_up: impl $crate::job::Job) -> Self {
            self.options($crate::job::JobOptions::new().on_failure(follow_up))
        }

        /// See [`JobOptions::after`].
        pub fn after(self, parents: impl IntoIterator<Item = $crate::id::JobId>) -> Self {
            self.options($crate::job::JobOptions::new().after(parents))
        }
    };
}

pub(crate) use shortcuts;
