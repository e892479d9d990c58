import { writeFileSync } from 'node:fs';
import { referencePages } from './references.ts';

for (const [file, text] of Object.entries(referencePages())) writeFileSync(file, text);
