//! A throwaway SeaweedFS that serves one S3 bucket on loopback.

use std::fs::{self, File};
use std::io;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use ironlease_sim::local::{Port, failure, find_program};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

const BUCKET: &str = "images";
const ACCESS_KEY: &str = "local-s3";
const SECRET_KEY: &str = "local-s3-secret";
const START_TIMEOUT: Duration = Duration::from_secs(90);
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const PROBE_INTERVAL: Duration = Duration::from_millis(50);
const MAX_REPLY_BYTES: u64 = 1 << 20;

/// A running S3 server. Dropping it kills the server and deletes its data.
pub struct LocalS3 {
    process: Child,
    /// The master, the volume server, the filer and the S3 gateway.
    services: [Service; 4],
    directory: TempDir,
}

struct Service {
    name: &'static str,
    http: Port,
    grpc: Port,
}

impl LocalS3 {
    /// Returns once the bucket can be written to.
    pub async fn start() -> io::Result<Self> {
        let binary = find_program("weed", "WEED_BINARY", "scripts/with-seaweedfs")?;
        let directory = tempfile::Builder::new().prefix("ironlease-s3-").tempdir()?;
        let claim = |name| io::Result::Ok(Service { name, http: Port::claim()?, grpc: Port::claim()? });
        let services = [claim("master")?, claim("volume")?, claim("filer")?, claim("s3")?];
        let process = spawn(&binary, directory.path(), &services)?;
        let mut server = Self { process, services, directory };

        let [.., filer, s3] = server.services.each_ref().map(|service| service.http.number);
        server.until_accepted(s3, "GET /healthz", "").await?;
        server.until_accepted(filer, &format!("POST /buckets/{BUCKET}/"), "").await?;
        // The first write waits for a volume. This one is outside the bucket, and shares its volumes.
        server.until_accepted(filer, &format!("PUT /ready?collection={BUCKET}"), "ready").await?;
        Ok(server)
    }

    /// An empty image store.
    pub fn location(&self) -> String {
        format!("s3://{BUCKET}/ironlease")
    }

    /// The `AWS_*` variables that lead to this server. They outrank any that a child process inherits.
    pub fn environment(&self) -> Vec<(String, String)> {
        let [.., s3] = &self.services;
        let endpoint = format!("http://127.0.0.1:{}", s3.http.number);
        let variables = [
            ("AWS_ACCESS_KEY_ID", ACCESS_KEY),
            ("AWS_SECRET_ACCESS_KEY", SECRET_KEY),
            ("AWS_SESSION_TOKEN", ""),
            ("AWS_REGION", "us-east-1"),
            ("AWS_ENDPOINT_URL", &endpoint),
            ("AWS_ENDPOINT_URL_S3", &endpoint),
        ];
        variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
    }

    /// How many multipart uploads are neither complete nor aborted. No list of objects shows them.
    pub async fn unfinished_uploads(&self) -> io::Result<usize> {
        let [.., filer, _] = &self.services;
        let reply = ask(filer.http.number, &format!("GET /buckets/{BUCKET}/.uploads/"), "").await?;
        match status(&reply) {
            "200" | "404" => Ok(reply.matches("\"FullPath\"").count()),
            other => Err(self.failure(&format!("answered {other} when asked for its uploads"))),
        }
    }

    async fn until_accepted(&mut self, port: u16, request: &str, body: &str) -> io::Result<()> {
        let deadline = Instant::now() + START_TIMEOUT;
        // A 409 says that an earlier try, whose answer came too late, has made the bucket.
        let is_accepted = |reply: String| matches!(status(&reply), "200" | "201" | "409");
        while !ask(port, request, body).await.is_ok_and(is_accepted) {
            if let Some(status) = self.process.try_wait()? {
                return Err(self.failure(&format!("stopped ({status})")));
            }
            if Instant::now() >= deadline {
                return Err(self.failure(&format!("did not accept {request} within {START_TIMEOUT:?}")));
            }
            sleep(PROBE_INTERVAL).await;
        }
        Ok(())
    }

    fn failure(&self, what: &str) -> io::Error {
        failure(&format!("SeaweedFS {what}"), &self.directory.path().join("log"))
    }
}

impl Drop for LocalS3 {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        // No flag moves these sockets into the server's own directory.
        for Service { name, grpc, .. } in &self.services {
            let _ = fs::remove_file(format!("/tmp/seaweedfs-{name}-grpc-{}.sock", grpc.number));
        }
    }
}

fn spawn(binary: &Path, directory: &Path, services: &[Service]) -> io::Result<Child> {
    let credentials = format!(r#"[{{"accessKey": "{ACCESS_KEY}", "secretKey": "{SECRET_KEY}"}}]"#);
    let identity = format!(r#"{{"name": "tests", "actions": ["Admin"], "credentials": {credentials}}}"#);
    fs::write(directory.join("s3.json"), format!(r#"{{"identities": [{identity}]}}"#))?;
    let log = File::create(directory.join("log"))?;

    let mut command = Command::new(binary);
    // It takes settings from WEED_* and AWS_* variables, and from files in its home.
    command.env_clear().env("HOME", directory).current_dir(directory);
    command
        .args(["-logtostderr", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"])
        .args(["-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=256"])
        .args(["-volume.max=100", "-volume.minFreeSpace=0", "-filer", "-filer.localSocket=filer.sock"])
        .args(["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock"]);
    for Service { name, http, grpc } in services {
        command
            .arg(format!("-{name}.port={}", http.number))
            .arg(format!("-{name}.port.grpc={}", grpc.number));
    }
    let spawned = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn();
    spawned.map_err(|error| io::Error::new(error.kind(), format!("cannot run {}: {error}", binary.display())))
}

/// `request` is a method and a path. Returns the reply with its head.
async fn ask(port: u16, request: &str, body: &str) -> io::Result<String> {
    let exchange = async {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        let headers =
            format!("Host: 127.0.0.1\r\nAccept: application/json\r\nContent-Length: {}", body.len());
        stream.write_all(format!("{request} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes()).await?;
        let (mut stream, mut reply) = (stream.take(MAX_REPLY_BYTES), Vec::new());
        // SeaweedFS sometimes keeps a connection open long after it has answered.
        while !is_whole(&String::from_utf8_lossy(&reply)) && stream.read_buf(&mut reply).await? > 0 {}
        Ok(String::from_utf8_lossy(&reply).into_owned())
    };
    timeout(PROBE_TIMEOUT, exchange).await?
}

fn is_whole(reply: &str) -> bool {
    reply.split_once("\r\n\r\n").is_some_and(|(head, body)| {
        let length = head.lines().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
        length.is_some_and(|length: usize| body.len() >= length)
    })
}

fn status(reply: &str) -> &str {
    reply.split(' ').nth(1).unwrap_or_default()
}
