import type { Config, Profile } from '../config/config.ts';
import type { CmpError } from '../formats/cmp/status.ts';
import type { FrontHost } from '../issuer-info/front-host.ts';
import type { Anchors } from '../operations/cmp-caller.ts';
import type { SecretBox } from '../secrets/secrets.ts';

/** What the role has for one profile under one configuration. */
export interface CmpFront extends FrontHost {
  config: Config;
  profile: Profile;
  anchors: Anchors;
  secrets: SecretBox;
  /** Refusals that the worker or an operator has already audited. */
  audited: WeakSet<CmpError>;
}
