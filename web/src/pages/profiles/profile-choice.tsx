import { useState } from 'react';
import { useQuery } from '../../api/query.ts';
import { choicesOf, Select } from '../../ui/fields.tsx';
import { ChoiceFilter } from '../../ui/filters.tsx';

const useProfiles = () => useQuery('listProfiles', {}).data ?? [];
const namesOf = (named: { name: string }[]) => choicesOf(named.map(({ name }) => name));

export function ProfileFilter() {
  return <ChoiceFilter name="profile" label="Profile" choices={namesOf(useProfiles())} />;
}

export function ProfileField({ withTemplate = false }) {
  const profiles = useProfiles();
  const [chosen, setChosen] = useState<string>();
  const { templates = [] } = profiles.find(({ name }) => name === chosen) ?? profiles[0] ?? {};
  return (
    <>
      <Select
        label="Profile"
        name="profile"
        choices={namesOf(profiles)}
        onChange={({ target }) => setChosen(target.value)}
      />
      {withTemplate && (
        <Select label="Template" name="template" choices={[['', 'The default'], ...namesOf(templates)]} />
      )}
    </>
  );
}
