//! Named images and their checksums.

use anyhow::Result;
use futures_util::future::try_join_all;
use ironlease::local::wait_for;
use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::json;
use sha2::{Digest, Sha256, Sha512};

use crate::servers::{Server, good_iso};
use crate::support::*;

#[tokio::test]
async fn a_conductor_downloads_an_image_once_for_200_deploys_and_a_restart() -> Result<()> {
    let (mut stage, server) = (enrolled(plan(200)).await?, Server::start().await?);
    let iso = good_iso(&stage).await?;
    let checksum = format!("sha256:{}", hex::encode(Sha256::digest(&iso)));
    server.headers.lock().insert("etag", "\"1\"".parse()?);
    // The name says qcow2, and the content decides.
    let entry = json!({"name": "os", "url": server.file("/os.qcow2", iso), "checksum": checksum});
    stage.client().post("/fleet/v1/images", entry).await?;

    let ask = async |turn: usize| launch(&stage, turn, &format!("web-{turn}"), json!({"image": "os"})).await;
    let gate = server.gate.write().await;
    let release = async {
        let all_asked =
            async || Ok((stage.client().list("/fleet/v1/instances").await?.len() == 12).then_some(()));
        wait_for("the requests", all_asked).await?;
        assert!((0..200).all(|index| stage.sim.machine(index).commands.is_empty()));
        drop(gate);
        Ok(())
    };
    let (mut answers, ()) = tokio::try_join!(try_join_all((0..12).map(ask)), release)?;
    answers.extend(try_join_all((12..100).map(ask)).await?);
    for name in ["conductor-1", "conductor-2", "conductor-3"] {
        let mut conductor = stage.take_conductor(name)?;
        conductor.signal(Signal::SIGTERM)?;
        conductor.exited().await?;
        stage.add_conductor(name).await?;
    }
    let ask = async |turn: usize| launch(&stage, turn, &format!("web-{turn}"), json!({"image": "os"})).await;
    answers.extend(try_join_all((100..200).map(ask)).await?);
    assert!(answers.iter().all(|(status, _)| *status == 201), "{answers:?}");

    let downloads = server.requests().iter().filter(|request| !request.headers.contains_key("range")).count();
    assert!((1..=stage.conductors.len()).contains(&downloads), "{downloads} downloads");
    let entry = client(&stage, 1).get("/fleet/v1/images/os").await?;
    assert_eq!((text(&entry["format"]), text(&entry["digest"])), ("iso", &*checksum));
    Ok(())
}

#[tokio::test]
async fn checksums_are_accepted_as_people_publish_them_and_each_form_is_enforced() -> Result<()> {
    let (stage, server) = (enrolled(plan(9)).await?, Server::start().await?);
    let (iso, other) = (good_iso(&stage).await?, "1".repeat(64));
    for (verdict, content, status) in [("right", &iso[..], 201), ("wrong", b"another image", 422)] {
        let (sum, long_sum) = (hex::encode(Sha256::digest(content)), hex::encode(Sha512::digest(content)));
        let file = |name: &str, text: String| server.file(&format!("/{verdict}/{name}"), text);
        let signed = format!(
            "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\nSHA256 (good.iso) = {sum}\n\
             -----BEGIN PGP SIGNATURE-----\n\niQIzBAEBCAAd\n-----END PGP SIGNATURE-----\n"
        );
        let forms = [
            sum.clone(),
            sum.to_uppercase(),
            format!("sha512:{long_sum}"),
            file("gnu", format!("{other}  other.iso\n{sum}  good.iso\n")),
            file("binary", format!("{other} *not-good.iso\n{sum} *good.iso\n")),
            file("relative", format!("{sum}  ./good.iso\n{other}  ./other.iso\n")),
            file("crlf", format!("{sum}  good.iso\r\n{other}  other.iso\r\n")),
            file("bsd", format!("SHA256 (other.iso) = {other}\nSHA512 (good.iso) = {long_sum}\n")),
            file("signed", signed),
        ];
        let deploy = async |(turn, checksum): (usize, &String)| {
            let name = format!("{verdict}-{turn}");
            let entry = json!({"name": name, "url": stage.image("good.iso"), "checksum": checksum});
            stage.client().post("/fleet/v1/images", entry).await?;
            let (answered, body) = launch(&stage, turn, &name, json!({"image": name})).await?;
            assert_eq!(answered, status, "{checksum}: {body}");
            assert!(status == 201 || body["code"] == "checksum_mismatch", "{checksum}: {body}");
            anyhow::Ok(())
        };
        try_join_all(forms.iter().enumerate().map(deploy)).await?;
    }

    let malformed = json!({"name": "typo", "url": stage.image("good.iso"), "checksum": "sha256:abc"});
    let (status, problem) =
        answer(stage.client().request(Method::POST, "/fleet/v1/images").json(&malformed)).await?;
    assert_eq!((status, text(&problem["hint"]["field"])), (422, "checksum"));
    Ok(())
}
