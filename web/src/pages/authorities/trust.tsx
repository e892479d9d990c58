import { useState } from 'react';
import type { Reply } from '../../api/types.ts';
import { CodeBlock } from '../../ui/copy.tsx';
import { choicesOf, Select } from '../../ui/fields.tsx';
import { Icon } from '../../ui/icon.tsx';
import { Card } from '../../ui/page.tsx';
import { saveFile } from '../../ui/save-file.ts';
import { Notice } from '../../ui/states.tsx';

type Trust = Reply<'showAuthorities'>;

const FILE = 'keyward-root.crt';

const commands: Record<string, string> = {
  'Debian, Ubuntu': `sudo cp ${FILE} /usr/local/share/ca-certificates/\nsudo update-ca-certificates`,
  'Fedora, RHEL': `sudo cp ${FILE} /etc/pki/ca-trust/source/anchors/\nsudo update-ca-trust`,
  macOS: `sudo security add-trusted-cert -d -r trustRoot -k /Library/Keychains/System.keychain ${FILE}`,
  Windows: `certutil -addstore Root ${FILE}`,
  'Node.js': `export NODE_EXTRA_CA_CERTS="$PWD/${FILE}"`,
  certbot: `export REQUESTS_CA_BUNDLE="$PWD/${FILE}"`,
};

export function TrustX509({ trust }: { trust: Trust }) {
  const [system, setSystem] = useState('Debian, Ubuntu');
  const roots = trust.x509.filter(({ trust_anchor }) => trust_anchor);
  if (roots.length === 0) return null;
  const download = (
    <button
      type="button"
      className="button primary"
      onClick={() => saveFile(FILE, roots.map(({ pem }) => pem).join(''))}
    >
      <Icon name="download" />
      Download the root
    </button>
  );
  return (
    <Card title="Trust this CA" actions={download}>
      <p className="muted">
        Install the root on each machine that should accept these certificates. It is also at{' '}
        <code>{trust.urls.roots}</code>; compare a copy from there with the fingerprint above.
      </p>
      {roots.length > 1 && (
        <Notice>
          The file holds {roots.length} roots. For a system that takes one at a time, download each above.
        </Notice>
      )}
      <div className="filters">
        <Select
          label="System"
          choices={choicesOf(Object.keys(commands))}
          value={system}
          onChange={({ target }) => setSystem(target.value)}
        />
      </div>
      <CodeBlock label="Commands" text={commands[system] ?? ''} />
    </Card>
  );
}

export function TrustSsh({ trust: { ssh, urls } }: { trust: Trust }) {
  const users = ssh.filter(({ type }) => type === 'user');
  const hosts = ssh.filter(({ type }) => type === 'host');
  return (
    <div className="columns">
      {users.length > 0 && (
        <Card title="SSH user CA">
          <p className="muted">Servers trust it to let people in.</p>
          <CodeBlock
            label="Save as /etc/ssh/keyward-user-ca.pub"
            text={users.map((ca) => ca.public_key.trim()).join('\n')}
          />
          <CodeBlock label="Add to sshd_config" text="TrustedUserCAKeys /etc/ssh/keyward-user-ca.pub" />
          <Fingerprints of={users} />
          <small>
            For <code>RevokedKeys</code>, fetch <code>{urls.ssh_krl}</code> regularly.
          </small>
        </Card>
      )}
      {hosts.length > 0 && (
        <Card title="SSH host CA">
          <p className="muted">
            Clients trust it to recognise servers. Narrow the <code>*</code> to your own domain.
          </p>
          <CodeBlock
            label="Add to ~/.ssh/known_hosts"
            text={hosts.map((ca) => `@cert-authority * ${ca.public_key.trim()}`).join('\n')}
          />
          <Fingerprints of={hosts} />
        </Card>
      )}
    </div>
  );
}

function Fingerprints({ of }: { of: Trust['ssh'] }) {
  return of.map(({ id, signing, fingerprint }) => (
    <small key={id}>
      {signing ? 'Signs with' : 'Still trusted:'} <code>{fingerprint}</code>
    </small>
  ));
}
