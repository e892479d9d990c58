import type { Name } from '../formats/names.ts';

/** Who asks for what, as far as the worker could confirm it. */
export interface Applicant {
  protocol: string;
  requester: string;
  names: Name[];
  template: string;
  /** As the front saw it. */
  address?: string;
  /** The name of the credential behind the request. */
  credential?: string;
  accountUrl?: string;
  /** The challenge that proved each name. */
  methods?: Map<string, string>;
}
