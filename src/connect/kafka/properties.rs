//! Reading the client's properties, and setting those that delivery depends on.

use rdkafka::ClientConfig;

use super::client::shown;

pub(super) const TIMEOUT: &[&str] = &["message.timeout.ms", "delivery.timeout.ms"];

pub(super) fn producer_config(config: &ClientConfig) -> ClientConfig {
    const IN_FLIGHT: &[&str] = &["max.in.flight", "max.in.flight.requests.per.connection"];
    let mut config = config.clone();
    set_unless_given(&mut config, &["partitioner"], "murmur2_random");
    let number = |names| given(&config, names).and_then(|text| text.parse::<i64>().ok());
    let is_ruled_out = number(&["acks", "request.required.acks"]).is_some_and(|acks| acks != -1)
        || number(&["retries", "message.send.max.retries"]) == Some(0)
        || number(IN_FLIGHT).is_some_and(|requests| requests > 5)
        || given(&config, &["queuing.strategy"]) == Some("lifo");
    if !is_ruled_out {
        set_unless_given(&mut config, &["enable.idempotence"], "true");
    }
    if !is_on(&config, "enable.idempotence") {
        // A retry would otherwise be stored behind the next request.
        set_unless_given(&mut config, IN_FLIGHT, "1");
    }
    config
}

/// The value of the property that has these names. One of a topic may also begin with `topic.`.
pub(super) fn given<'a>(config: &'a ClientConfig, names: &[&str]) -> Option<&'a str> {
    names.iter().find_map(|name| config.get(name).or(config.get(&format!("topic.{name}"))))
}

pub(super) fn set_unless_given(config: &mut ClientConfig, names: &[&str], value: &str) {
    if given(config, names).is_none() {
        config.set(names[0], value);
    }
}

/// The client reads it, since it knows several spellings.
pub(super) fn is_on(config: &ClientConfig, key: &str) -> bool {
    config.create_native_config().and_then(|native| native.get(key)).is_ok_and(|on| on == "true")
}

pub(super) fn config_fault(config: &ClientConfig) -> Option<String> {
    let servers = config.get("bootstrap.servers").or(config.get("metadata.broker.list"));
    match config.create_native_config() {
        Err(error) => Some(shown(error)),
        Ok(_) if servers.is_none_or(str::is_empty) => {
            Some("the config needs `bootstrap.servers`".into())
        }
        Ok(_) => None,
    }
}
