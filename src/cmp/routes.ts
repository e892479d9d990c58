import type { FastifyInstance } from 'fastify';
import type { Config } from '../config/config.ts';
import type { FrontHost } from '../issuer-info/front-host.ts';

export function serveCmp(_app: FastifyInstance, _host: FrontHost, _config: Config): void {}
