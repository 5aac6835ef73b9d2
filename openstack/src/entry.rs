//! One cloud of a `clouds.yaml`. No message quotes a value, since it may be a secret.

use std::path::PathBuf;

use ironlease_drivers::transport::Trust;
use ironlease_types::names::{parse_flag, quoted};
use serde_json::{Value, json};
use url::Url;

use crate::Service;

/// It holds a secret, so it has no `Debug`.
#[derive(Clone)]
pub struct Entry {
    /// Keystone's `/v3/`.
    pub auth_url: Url,
    pub trust: Trust,
    /// The body of a request for a token.
    pub(crate) login: Value,
    settings: Value,
}

/// Where OpenStack's own tools look for `clouds` or `secure`, in their order. `variable` names one above all.
pub fn usual_files(stem: &str, variable: &str) -> Vec<PathBuf> {
    let set = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let config = set("XDG_CONFIG_HOME").or_else(|| Some(set("HOME")?.join(".config")));
    let folders = [Some(".".into()), config.map(|it| it.join("openstack")), Some("/etc/openstack".into())];
    let names = |folder: PathBuf| ["yaml", "yml"].map(|ending| folder.join(format!("{stem}.{ending}")));
    set(variable).into_iter().chain(folders.into_iter().flatten().flat_map(names)).collect()
}

/// YAML reads a password of digits as a number.
fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

impl Entry {
    /// `files` are the texts of `clouds.yaml` and of any `secure.yaml`, which adds to it.
    pub fn parse(files: &[String], name: &str) -> Result<Self, String> {
        let mut all = json!({});
        for file in files {
            let parsed: Value = serde_norway::from_str(file).map_err(|error| {
                format!("line {} is not YAML; mend it", error.location().map_or(1, |place| place.line()))
            })?;
            json_patch::merge(
                &mut all,
                &json!({"clouds": parsed["clouds"].as_object().cloned().unwrap_or_default()}),
            );
        }
        let Some(settings) = all["clouds"].get(name).filter(|settings| settings.is_object()).cloned() else {
            let names = all["clouds"].as_object().into_iter().flat_map(|clouds| clouds.keys());
            let names = Vec::from_iter(names.map(|name| quoted(name))).join(", ");
            return Err(format!("it has no cloud '{}'; name one of: {names}", quoted(name)));
        };
        let auth_url =
            text(&settings["auth"]["auth_url"]).map(|url| url.trim().trim_end_matches('/').to_owned());
        let auth_url =
            auth_url.and_then(|url| Url::parse(&format!("{}/v3/", url.trim_end_matches("/v3"))).ok());
        let auth_url = auth_url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let is = |key: &str| text(&settings[key]).and_then(|flag| parse_flag(&flag));
        let trust = match text(&settings["cacert"]) {
            _ if is("verify") == Some(false) || is("insecure") == Some(true) => Trust::Anyone,
            Some(file) => Trust::Authorities(file.into()),
            None => Trust::SystemRoots,
        };
        let auth_url = auth_url.ok_or("its auth.auth_url is not an http(s) URL; give Keystone's")?;
        Ok(Self { auth_url, trust, login: login(&settings)?, settings })
    }

    /// The service's URL: the one that the entry gives, or else the one in a token's catalogue.
    pub(crate) fn endpoint(&self, service: Service, catalogue: &Value) -> Option<String> {
        let setting = |key: &str| text(&self.settings[format!("{service}_{key}")]);
        let interface = setting("interface").or(text(&self.settings["interface"])).unwrap_or("public".into());
        let region = text(&self.settings["region_name"]);
        let listed =
            catalogue.as_array().into_iter().flatten().filter(|it| it["type"] == service.to_string());
        let mut endpoints = listed.flat_map(|it| it["endpoints"].as_array().into_iter().flatten());
        let fits = |endpoint: &&Value| {
            endpoint["interface"] == interface.trim_end_matches("URL")
                && region.as_ref().is_none_or(|region| endpoint["region_id"] == *region)
        };
        let url = setting("endpoint_override").or_else(|| text(&endpoints.find(fits)?["url"]))?;
        Some(url.trim_end_matches('/').trim_end_matches(service.version()).to_owned() + service.version())
    }
}

fn login(settings: &Value) -> Result<Value, String> {
    let auth = |key: &str| text(&settings["auth"][key]);
    // By its id, or by its name in a domain.
    let named = |what: &str, name: &str| {
        let domain = |key: &str| auth(&format!("{what}_domain_{key}")).or(auth(&format!("domain_{key}")));
        let domain = match (domain("id"), domain("name")) {
            (None, Some(name)) => json!({"name": name}),
            (id, _) => json!({"id": id.or(auth("default_domain")).unwrap_or("default".into())}),
        };
        let by_name = || Some(json!({"name": auth(name)?, "domain": domain}));
        auth(&format!("{what}_id")).map(|id| json!({"id": id})).or_else(by_name)
    };
    let kind = text(&settings["auth_type"]).unwrap_or("password".into());
    match kind.trim_start_matches("v3") {
        "applicationcredential" => {
            let secret = auth("application_credential_secret");
            let (id, secret) = auth("application_credential_id").zip(secret).ok_or(
                "it needs auth.application_credential_id and auth.application_credential_secret; add them",
            )?;
            let identity = json!({"methods": ["application_credential"], "application_credential": {"id": id, "secret": secret}});
            Ok(json!({"auth": {"identity": identity}}))
        }
        "password" => {
            let mut user = named("user", "username").ok_or("it has no auth.username; add that")?;
            user["password"] =
                auth("password").ok_or("it has no auth.password; add that, here or in secure.yaml")?.into();
            let system = auth("system_scope").map(|_| json!({"system": {"all": true}}));
            let scope = system.or_else(|| Some(json!({"project": named("project", "project_name")?})));
            let scope = scope.ok_or("it has no scope; add auth.project_name, or auth.system_scope")?;
            Ok(
                json!({"auth": {"identity": {"methods": ["password"], "password": {"user": user}}, "scope": scope}}),
            )
        }
        _ => Err("its auth_type is not supported; use password or v3applicationcredential".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLOUDS: &str = "clouds:
      one: {region_name: b, interface: internal, network_endpoint_override: 'http://n:9696/',
            auth: {auth_url: 'http://k:5000', username: me, user_domain_name: Staff, project_name: p}}";

    #[test]
    fn a_password_may_stand_in_secure_yaml_and_be_a_number() {
        let files = [CLOUDS.into(), "clouds: {one: {auth: {password: 1234}}}".into()];
        let entry = Entry::parse(&files, "one").unwrap();
        assert_eq!(entry.auth_url.as_str(), "http://k:5000/v3/");
        let user = json!({"name": "me", "domain": {"name": "Staff"}, "password": "1234"});
        assert_eq!(entry.login["auth"]["identity"]["password"]["user"], user);
        assert_eq!(
            entry.login["auth"]["scope"],
            json!({"project": {"name": "p", "domain": {"id": "default"}}})
        );

        let at = |region, interface, url| json!({"region_id": region, "interface": interface, "url": url});
        let endpoints =
            [at("a", "internal", "1"), at("b", "public", "2"), at("b", "internal", "http://g/v2/")];
        let catalogue = json!([{"type": "image", "endpoints": endpoints}]);
        let found =
            [Service::Image, Service::Network, Service::Compute].map(|it| entry.endpoint(it, &catalogue));
        assert_eq!(found, [Some("http://g/v2".into()), Some("http://n:9696/v2.0".into()), None]);
    }

    #[test]
    fn a_refusal_names_what_to_mend_and_no_secret() {
        for (file, name, says) in [
            (CLOUDS, "two", "name one of: one"),
            (CLOUDS, "one", "auth.password"),
            ("clouds:\n  one: {password: 'hunter2}\n", "one", "is not YAML"),
            ("clouds: {one: {auth: {auth_url: hunter2}}}", "one", "auth_url"),
            ("clouds: {one: {auth_type: hunter2, auth: {auth_url: 'http://k'}}}", "one", "auth_type"),
            ("hunter2", "one", "has no cloud"),
        ] {
            let refusal = Entry::parse(&[file.into()], name).err().unwrap();
            assert!(refusal.contains(says) && !refusal.contains("hunter2"), "{refusal}");
        }
    }
}
