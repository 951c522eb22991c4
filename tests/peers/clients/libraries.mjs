// A read, a write and a read, retried by the library that the first argument names.
import { randomUUID } from "node:crypto";

const libraries = {
  async "axios-retry"() {
    const [{ default: axios }, { default: axiosRetry }] = await Promise.all([import("axios"), import("axios-retry")]);
    axiosRetry(axios, {
      retries: 4,
      retryCondition: (error) => error.response?.status === 429,
      retryDelay: (count, error) => axiosRetry.exponentialDelay(count, error, 500),
    });
    return (url, { json, headers }) => axios.post(url, json, { headers });
  },
  async got() {
    return (await import("got")).default.extend({ retry: { limit: 4, methods: ["POST"] } }).post;
  },
  async ky() {
    return (await import("ky")).default.extend({ retry: { limit: 4, methods: ["post"], jitter: true } }).post;
  },
};

const post = await libraries[process.argv[2]]();
for (const [path, json, extra] of [
  ["/contacts.list", { page: 1 }, {}],
  ["/contacts.create", { name: "Ada" }, { "Idempotency-Key": randomUUID() }],
  ["/contacts.list", { page: 2 }, {}],
]) {
  await post(process.env.API_URL + path, { json, headers: { Authorization: `Bearer ${process.env.API_KEY}`, ...extra } });
}
