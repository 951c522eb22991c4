//! The gateways and log services whose fields mean more than their names say, as each one's own documents give them.
//!
//! A dialect is known by the names in a record, so it is found in JSON, in a table, and inside any envelope.

use std::sync::LazyLock;

use foldhash::HashMap;

use super::RequestEdge;
use super::fields::Column;
use super::fields::LogField::{self, *};
use super::number::TimeUnit::{self, Micros, Millis, Nanos, Seconds};

pub struct LogDialect {
    pub name: &'static str,
    /// Sets of names. A record is of this dialect if it has all the names of any one set.
    markers: &'static [&'static str],
    /// Names, the most telling first, and what they hold. Other names are read by convention.
    fields: &'static [(&'static str, Column)],
    /// Names that convention would misread.
    ignored: &'static str,
    /// Whether a server wrote it, and not a client.
    pub is_server: bool,
}

/// A user's name stands for the key only where no better column has one.
const USER_AS_KEY: Column = Column { rank: 300, ..of(Key) };

const fn of(field: LogField) -> Column {
    Column::of(field)
}

const fn latency(unit: TimeUnit) -> Column {
    of(Latency).counted_in(unit)
}

/// The time at which the request ended. Unlike `End`, it gives way to `--time-at`.
const LOGGED_AT_END: Column = of(Time).stamped_at(RequestEdge::End);

/// The first that fits counts, so a log service comes after the gateways whose records it may hold.
pub static DIALECTS: [LogDialect; 17] = [
    LogDialect { name: "", markers: &[], fields: &[], ignored: "", is_server: false },
    // At the debug level, Caddy's proxy logs each request once more.
    LogDialect {
        name: "Caddy",
        markers: &["request.uri request.remote_port request.proto upstream headers"],
        fields: &[("upstream", of(Duplicate))],
        ignored: "",
        is_server: true,
    },
    LogDialect {
        name: "Caddy",
        markers: &[
            "request.uri resp_headers",
            "request.uri request.remote_ip",
            "request.uri request.client_ip duration ts",
            "request.uri request.proto ts logger",
        ],
        fields: &[
            ("ts", LOGGED_AT_END),
            ("duration", Column { has_fractions: true, ..latency(Seconds).stamped_at(RequestEdge::End) }),
            ("request.client_ip request.remote_ip", of(Address)),
            ("user_id", USER_AS_KEY),
            // The error log repeats requests of the access log.
            ("err_id", of(Duplicate)),
        ],
        ignored: "",
        is_server: true,
    },
    LogDialect {
        name: "Kong",
        markers: &["latencies.request started_at"],
        fields: &[
            ("latencies.request", latency(Millis)),
            ("response.status", of(Status)),
            ("request.uri request.url", of(Path)),
            // Kong counts by consumer, whichever of its credentials is used.
            ("consumer.id authenticated_entity.consumer_id authenticated_entity.id", of(Key)),
            ("consumer.username consumer.custom_id", of(Job)),
            ("request.id", of(EntryId)),
        ],
        ignored: "service.name",
        is_server: true,
    },
    LogDialect {
        name: "Envoy",
        markers: &[
            "response_code response_flags",
            "response_code upstream_cluster",
            "response_code downstream_remote_address",
        ],
        fields: &[
            ("duration", latency(Millis).stamped_at(RequestEdge::Start)),
            ("response_code", of(Status)),
            ("x-envoy-origin-path x-envoy-original-path path", of(Path)),
            ("x_forwarded_for downstream_remote_address", of(Address)),
            ("response_flags response_code_details", of(Reason)),
            ("upstream_cluster", of(SpanKind)),
            ("request_id", of(MeshId)),
            ("authority", of(MeshHost)),
        ],
        ignored: "upstream_service_time upstream_host",
        is_server: true,
    },
    LogDialect {
        name: "Traefik",
        markers: &["DownstreamStatus Duration", "DownstreamStatus RequestPath"],
        fields: &[
            ("StartUTC StartLocal", of(Start)),
            ("Duration", latency(Nanos).stamped_at(RequestEdge::End)),
            ("DownstreamStatus", of(Status)),
            ("ClientHost ClientAddr", of(Address)),
            ("ClientUsername", USER_AS_KEY),
            ("downstream_Retry-After origin_Retry-After", of(RetryAfter)),
        ],
        ignored: "ServiceName RequestAddr",
        is_server: true,
    },
    LogDialect {
        name: "API Gateway",
        markers: &["routeKey", "resourcePath httpMethod", "requestTimeEpoch", "requestId httpMethod requestTime"],
        fields: &[
            ("requestTimeEpoch requestTime", of(Start)),
            ("responseLatency", latency(Millis)),
            ("status", of(Status)),
            ("resourcePath routeKey", of(Template)),
            ("stage", of(Stage)),
            ("apiKey identity.apiKey apiKeyId identity.apiKeyId", of(Key)),
            ("user caller", USER_AS_KEY),
            ("identity.sourceIp", of(Address)),
            ("identity.userAgent", of(Job)),
            ("extendedRequestId", of(EntryId)),
        ],
        ignored: "",
        is_server: true,
    },
    LogDialect {
        name: "ALB",
        markers: &["elb_status_code"],
        fields: &[
            ("request_creation_time", of(Start)),
            ("time", of(End)),
            ("target_processing_time", latency(Seconds)),
            ("elb_status_code", of(Status)),
            ("client_ip client:port client", of(Address)),
        ],
        ignored: "target",
        is_server: true,
    },
    LogDialect {
        name: "CloudFront",
        markers: &[
            "x-edge-location",
            "x-edge-request-id",
            "x-edge-result-type",
            "result_type time_taken",
            "timestamp(ms) sc-status",
            "x-host-header",
            "time-to-first-byte sc-status",
        ],
        fields: &[
            ("timestamp(ms) time timestamp", LOGGED_AT_END),
            ("time-taken", latency(Seconds).stamped_at(RequestEdge::End)),
            ("x-edge-request-id", of(EntryId)),
        ],
        ignored: "",
        is_server: true,
    },
    LogDialect {
        name: "W3C",
        markers: &["sc-status s-ip"],
        fields: &[("time-taken", latency(Millis).stamped_at(RequestEdge::End))],
        ignored: "",
        is_server: true,
    },
    LogDialect {
        name: "Cloudflare",
        markers: &["EdgeResponseStatus"],
        fields: &[
            ("EdgeStartTimestamp", of(Start)),
            ("EdgeEndTimestamp", of(End)),
            ("EdgeTimeToFirstByteMs", latency(Millis)),
            ("EdgeResponseStatus", of(Status)),
            ("RayID", of(EntryId)),
        ],
        ignored: "",
        is_server: true,
    },
    LogDialect {
        name: "OpenTelemetry",
        markers: &[
            "startTimeUnixNano",
            "timeUnixNano",
            "observedTimeUnixNano",
            "context.span_id",
            "SpanContext.SpanID",
        ],
        fields: &[
            ("startTimeUnixNano", of(Start)),
            ("endTimeUnixNano", of(End)),
            ("timeUnixNano observedTimeUnixNano", of(Time)),
            ("url.full http.url http.target url.path http.route", of(Path)),
            ("client.address http.client_ip", of(Address)),
            ("network.peer.address net.sock.peer.addr net.peer.ip", of(Peer)),
            ("body.stringValue", of(Message)),
            ("kind SpanKind", of(SpanKind)),
            ("spanId context.span_id SpanContext.SpanID", of(SpanId)),
            ("parentSpanId parent_id Parent.SpanID", of(ParentId)),
        ],
        // A span's own status says only whether it failed.
        ignored: "status status.code body",
        is_server: false,
    },
    LogDialect {
        name: "Jaeger or Zipkin",
        markers: &["operationName spanID", "localEndpoint.serviceName"],
        fields: &[
            ("startTime timestamp", of(Start)),
            ("duration", latency(Micros)),
            ("localEndpoint.serviceName", of(Job)),
            ("span.kind kind", of(SpanKind)),
            ("spanID id", of(SpanId)),
            ("parentSpanID parentId", of(ParentId)),
        ],
        ignored: "",
        is_server: false,
    },
    LogDialect {
        name: "Datadog",
        markers: &[
            "attributes.attributes",
            "content.attributes",
            "attributes.custom",
            "@duration",
            "@http.status_code",
            "ddsource",
            "Date Host Service Content",
            "http.status_code network.client.ip",
            "http.status_code http.url_details.path",
        ],
        fields: &[
            ("timestamp", LOGGED_AT_END),
            ("duration", latency(Nanos).stamped_at(RequestEdge::End)),
            ("http.status_code", of(Status)),
            ("http.url http.url_details.path", of(Path)),
        ],
        ignored: "",
        is_server: false,
    },
    LogDialect {
        name: "Elastic",
        markers: &["event.duration http.response.status_code"],
        fields: &[("event.duration", latency(Nanos))],
        ignored: "",
        is_server: false,
    },
    LogDialect {
        name: "pino",
        markers: &["responseTime res.statusCode level"],
        fields: &[("responseTime", latency(Millis).stamped_at(RequestEdge::End))],
        ignored: "",
        is_server: false,
    },
    // A search that is still running sends its rows again.
    LogDialect {
        name: "Splunk",
        markers: &["preview result"],
        fields: &[("preview", of(Duplicate))],
        ignored: "",
        is_server: false,
    },
];

/// What the dialects make of one name.
#[derive(Default)]
pub struct Meanings {
    /// A bit for each marker that it is.
    pub markers: u128,
    /// By the dialect's place in [`DIALECTS`].
    pub columns: Vec<(usize, Option<Column>)>,
}

#[derive(Default)]
struct Index {
    names: HashMap<String, Meanings>,
    /// Each set of markers, with its dialect's place.
    markers: Vec<(u128, usize)>,
}

static INDEX: LazyLock<Index> = LazyLock::new(|| {
    let (mut index, mut bits) = (Index::default(), (0..u128::BITS).map(|bit| 1 << bit));
    for (place, dialect) in DIALECTS.iter().enumerate() {
        for names in dialect.markers {
            let all = names.split(' ').fold(0, |all, name| {
                let meanings = index.names.entry(plain(name)).or_default();
                if meanings.markers == 0 {
                    meanings.markers = bits.next().expect("there are no more markers than bits");
                }
                all | meanings.markers
            });
            index.markers.push((all, place));
        }
        let read = dialect.fields.iter().flat_map(|&(names, column)| {
            names.split(' ').zip(column.rank..).map(move |(name, rank)| (name, Some(Column { rank, ..column })))
        });
        for (name, column) in read.chain(dialect.ignored.split_whitespace().map(|name| (name, None))) {
            index.names.entry(plain(name)).or_default().columns.push((place, column));
        }
    }
    index
});

/// A name without its case and separators, which exports change.
pub fn plain(name: &str) -> String {
    name.chars().filter(|&c| c.is_alphanumeric() || c == '@').take(200).flat_map(char::to_lowercase).collect()
}

/// What the dialects make of a name that can be spelled in these ways, the fullest first.
pub fn meanings<'a>(spellings: impl Iterator<Item = &'a str>) -> Meanings {
    let mut all = Meanings::default();
    for name in spellings.map(plain) {
        for found in [Some(name.as_str()), name.strip_prefix('@')].into_iter().filter_map(|name| INDEX.names.get(name?))
        {
            all.markers |= found.markers;
            all.columns.extend(&found.columns);
        }
    }
    all
}

/// The place in [`DIALECTS`] of a record with these markers: 0 if it has no dialect.
pub fn with_markers(markers: u128) -> usize {
    INDEX.markers.iter().find(|&&(all, _)| markers & all == all).map_or(0, |&(_, place)| place)
}
