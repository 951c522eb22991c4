//! Tests against real programs: nginx, HTTP client libraries, a browser and Kubernetes.

mod browser;
