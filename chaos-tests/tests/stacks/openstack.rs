//! The unmodified `openstack` client.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use ironlease::local::PATIENCE;
use tokio::process::Command;

use crate::cloud::{Cloud, HEAT, examples};

impl Cloud {
    /// Runs `openstack stack ARGUMENTS` among the examples.
    pub async fn stack(&self, arguments: &str) -> Result<String> {
        self.stack_in(&examples(), arguments).await
    }

    /// Returns what it printed, or fails with that.
    pub async fn stack_in(&self, directory: &Path, arguments: &str) -> Result<String> {
        let mut command = Command::new("openstack");
        // None of the caller's clouds, proxies or credentials may apply.
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command.env("HOME", Path::new(env!("CARGO_TARGET_TMPDIR")).join("openstack-home"));
        command.env("OS_AUTH_TYPE", "none").env("OS_ENDPOINT", format!("{}{HEAT}", self.client().url()));
        command.arg("stack").args(arguments.split_whitespace()).current_dir(directory).kill_on_drop(true);
        let output = tokio::time::timeout(PATIENCE, command.output())
            .await
            .with_context(|| format!("`openstack stack {arguments}` did not end"))?
            .context("cannot run `openstack`; run the tests under scripts/with-clients")?;
        let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        ensure!(output.status.success(), "`openstack stack {arguments}` failed: {printed}");
        Ok(printed)
    }
}
