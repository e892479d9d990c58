const SECRETS = ['KEYWARD_TOKEN', 'KEYWARD_CMP_SECRET', 'KEYWARD_BACKUP_PASSPHRASE', 'PKCS11_PIN'];

/** For a browser or ssh-add, which need the user's session, and none of the secrets that are meant for us. */
export function desktopEnvironment(): NodeJS.ProcessEnv {
  return Object.fromEntries(Object.entries(process.env).filter(([name]) => !SECRETS.includes(name)));
}
