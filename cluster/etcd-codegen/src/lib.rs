//! The three calls that etcd-client's build script makes of `tonic-prost-build`. That crate looks for `protoc` on
//! the machine, and this one brings its own.

use std::error::Error;

use prost_build::{Config, ServiceGenerator};
use tonic_build::CodeGenBuilder;
use tonic_build::manual::Method;

pub struct Builder;

pub fn configure() -> Builder {
    Builder
}

impl Builder {
    pub fn build_server(self, is_wanted: bool) -> Self {
        assert!(!is_wanted, "only etcd's clients are generated");
        self
    }

    pub fn compile_protos(self, protos: &[&str], includes: &[&str]) -> Result<(), Box<dyn Error>> {
        let mut config = Config::new();
        // On a platform that has no such copy, the machine's own is used.
        if let Ok(protoc) = protoc_bin_vendored::protoc_bin_path() {
            config.protoc_executable(protoc);
        }
        Ok(config.service_generator(Box::new(Clients)).compile_protos(protos, includes)?)
    }
}

struct Clients;

impl ServiceGenerator for Clients {
    fn generate(&mut self, service: prost_build::Service, code: &mut String) {
        let service = Service { methods: service.methods.iter().map(method).collect(), of: service };
        code.push_str(
            &CodeGenBuilder::new().emit_package(true).generate_client(&service, "super").to_string(),
        );
    }
}

/// `tonic_build::manual::Service` has one name for Rust and for the wire, and `Kv` is `KV` there.
struct Service {
    of: prost_build::Service,
    methods: Vec<Method>,
}

impl tonic_build::Service for Service {
    type Comment = String;
    type Method = Method;

    fn name(&self) -> &str {
        &self.of.name
    }

    fn package(&self) -> &str {
        &self.of.package
    }

    fn identifier(&self) -> &str {
        &self.of.proto_name
    }

    fn methods(&self) -> &[Method] {
        &self.methods
    }

    fn comment(&self) -> &[String] {
        &[]
    }
}

fn method(of: &prost_build::Method) -> Method {
    let mut method = Method::builder()
        .name(&of.name)
        .route_name(&of.proto_name)
        .input_type(format!("super::{}", of.input_type))
        .output_type(format!("super::{}", of.output_type))
        .codec_path("tonic_prost::ProstCodec");
    if of.client_streaming {
        method = method.client_streaming();
    }
    if of.server_streaming {
        method = method.server_streaming();
    }
    method.build()
}
