/** The check of the server is asked for outright, so that NODE_TLS_REJECT_UNAUTHORIZED cannot turn it off. */
export const AGENT_OPTIONS = { keepAlive: true, timeout: 4000, rejectUnauthorized: true };
