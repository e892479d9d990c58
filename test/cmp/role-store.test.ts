import { databaseTransactions } from '../../src/cmp/transactions.ts';
import { twoStores } from '../store/fixture.ts';
import { testTransactionStore } from './store-contract.ts';

testTransactionStore(async () => databaseTransactions((await twoStores()).store));
